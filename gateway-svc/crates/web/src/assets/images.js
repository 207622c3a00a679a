// Pasted, dropped and chosen images, made fit for a model.

/** The limits of the model providers, which the Gateway checks too. */
export const MAX_IMAGES = 20;
const MAX_BYTES = 3_750_000;
const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/** Models scale an image down to about this anyway. */
const SHRUNK_SIDE = 2000;

/**
 * The image as it is if it is small enough, and otherwise scaled down.
 * @param {File} file
 * @returns {Promise<Blob>}
 */
export async function fitForModel(file) {
  if (!TYPES.includes(file.type)) {
    throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image. Put other files in the folder instead.`);
  }
  if (file.size <= MAX_BYTES) return file;
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, SHRUNK_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
}

/**
 * Encodes an image for the Gateway, as its media type and its content in base64.
 * @param {Blob} image
 * @returns {Promise<[string, string]>}
 */
export function encode(image) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve([image.type, String(reader.result).split(",")[1] ?? ""]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(image);
  });
}
