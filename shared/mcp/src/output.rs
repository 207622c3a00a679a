//! A call's result, as text and images of bounded size.

use base64::{Engine, prelude::BASE64_STANDARD};
use outrigger_protocol::worker::Image;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::Connector;

/// About 25,000 tokens.
const MAX_TEXT_BYTES: usize = 90_000;
const MAX_IMAGES: usize = 8;
/// Of all images together. With the text, a result stays under 4 MB.
const MAX_IMAGE_BYTES: usize = 3_750_000;

/// What a server answered to a call.
#[derive(Debug, Default)]
pub struct CallOutput {
    /// Its text, with a remark in brackets for each part that is left out.
    pub text: String,
    /// As the server labelled them. Nothing has checked that they are images.
    pub images: Vec<Image>,
    /// Whether the tool says that it failed.
    pub is_error: bool,
}

impl CallOutput {
    pub(crate) fn new(result: CallToolResult, connector: &dyn Connector) -> Self {
        let mut output = Self {
            is_error: result.is_error == Some(true),
            ..Self::default()
        };
        // A server should repeat a structured result as text, and many do.
        let has_text = result
            .content
            .iter()
            .any(|block| matches!(block, ContentBlock::Text(_)));
        if let Some(structured) = result.structured_content.filter(|_| !has_text) {
            output.add_line(&structured.to_string());
        }
        for block in result.content {
            output.add(block);
        }

        connector.mask(&mut output.text);
        let length = output.text.len();
        if length > MAX_TEXT_BYTES {
            output
                .text
                .truncate(output.text.floor_char_boundary(MAX_TEXT_BYTES));
            output.add_line(&format!(
                "[Cut here. The result has {length} bytes; ask for less.]"
            ));
        }
        output
    }

    fn add(&mut self, block: ContentBlock) {
        match block {
            ContentBlock::Text(text) => self.add_line(&text.text),
            ContentBlock::Image(image) => self.add_image(image.mime_type, &image.data),
            ContentBlock::ResourceLink(link) => {
                self.add_line(&format!("[A link to {}: {}]", link.name, link.uri));
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => {
                    self.add_line(&format!("[{uri}]\n{text}"));
                }
                ResourceContents::BlobResourceContents {
                    mime_type: Some(kind),
                    blob,
                    ..
                } if kind.starts_with("image/") => self.add_image(kind, &blob),
                _ => self.add_line("[A binary file is left out.]"),
            },
            _ => self.add_line("[A part that is neither text nor an image is left out.]"),
        }
    }

    fn add_image(&mut self, media_type: String, base64: &str) {
        let Ok(data) = BASE64_STANDARD.decode(base64) else {
            return self.add_line("[An image is left out, because it is damaged.]");
        };
        let held_bytes: usize = self.images.iter().map(|image| image.data.len()).sum();
        if self.images.len() == MAX_IMAGES || held_bytes + data.len() > MAX_IMAGE_BYTES {
            return self.add_line(&format!(
                "[An image is left out: a result holds {MAX_IMAGES} images and {MAX_IMAGE_BYTES} \
                 bytes of them at most.]"
            ));
        }
        self.images.push(Image {
            media_type,
            data: data.into(),
        });
    }

    /// Adds text, starting on a line of its own.
    pub fn add_line(&mut self, text: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text.push_str(text);
    }
}
