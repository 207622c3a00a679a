//! Images that are too large for a provider, or that it refuses.

use base64::{Engine, prelude::BASE64_STANDARD};
use outrigger_tests::model::{Api, Fault, Step, script};
use serde_json::json;

use super::{Lab, PNG};

/// Writes a grey PNG: NAME WIDTH HEIGHT.
const MAKE_PNG: &str = "
import struct, sys, zlib
width, height = map(int, sys.argv[2:])
chunk = lambda body: struct.pack('>I', len(body) - 4) + body + struct.pack('>I', zlib.crc32(body))
head = chunk(b'IHDR' + struct.pack('>IIBBBBB', width, height, 8, 0, 0, 0, 0))
rows = chunk(b'IDAT' + zlib.compress(bytes((width + 1) * height)))
open(sys.argv[1], 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n' + head + rows + chunk(b'IEND'))
";

fn read(path: &str) -> Step {
    Step::tool("read", json!({"path": path}))
}

/// The width and height of each PNG in a Chat Completions request.
fn sizes_in(request: &str) -> Vec<[u32; 2]> {
    let images = request.split("data:image/png;base64,").skip(1);
    let size = |image: &str| {
        let head = BASE64_STANDARD.decode(&image[..32]).unwrap();
        [16, 20].map(|at| u32::from_be_bytes(head[at..at + 4].try_into().unwrap()))
    };
    images.map(size).collect()
}

#[tokio::test]
async fn a_large_image_from_the_user_or_a_tool_is_scaled_and_a_small_one_is_not() {
    let lab = Lab::serving("").await;
    lab.project.write("make.py", MAKE_PNG);
    lab.project
        .sh("python3 make.py wide.png 4000 100 && python3 make.py fits.png 2000 10");
    let wide = format!("{}/wide.png", lab.project.dir());
    let prompt = script([Step::tools([read("wide.png"), read("fits.png")])]);
    lab.cli([
        "run",
        "--name",
        "s",
        "--image",
        &wide,
        "--dir",
        lab.project.dir(),
        &prompt,
    ])
    .await
    .ok();

    let request = lab.model.requests().pop().unwrap();
    assert_eq!(
        sizes_in(request.text()),
        [[2000, 50], [2000, 50], [2000, 10]]
    );
    let text = "image/png, 4000x100 pixels\n[The image is scaled to 2000x50 pixels.]";
    assert_eq!(lab.tool_results("s").await[0].text, text);
}

#[tokio::test]
async fn an_image_that_a_model_refuses_is_left_out_and_costs_neither_the_history_nor_other_images()
{
    let lab = Lab::serving("").await;
    let bad = [PNG, b"trailing"].concat();
    lab.model.refuse_image(&bad);
    lab.project.write("good.png", PNG);
    lab.project.write("bad.png", &bad);
    for api in Api::ALL {
        let name = api.word();
        let steps = [
            read("good.png").thinking("signed"),
            read("bad.png").thinking("signed"),
            read("good.png"),
        ];
        lab.complete(name, api, &script(steps)).await;
        let before = lab.model.requests().pop().unwrap();
        assert_eq!(
            before.text().matches(&BASE64_STANDARD.encode(PNG)).count(),
            2
        );
        assert!(before.text().contains("provider refused them"));
        assert_eq!(lab.texts(name, "summary").await, [""; 0]);
        assert!(lab.texts(name, "notice").await[0].contains("could not process image"));

        lab.restart().await;
        let after = lab.requests_during(lab.turn(name, "go on")).await;
        assert!(after.len() == 1 && after[0].extends(&before));
    }
}

#[tokio::test]
async fn an_image_that_is_refused_to_a_helper_leaves_the_agents_own_alone() {
    let lab = Lab::serving("").await;
    let bad = [PNG, b"trailing"].concat();
    lab.model.refuse_image(&bad);
    lab.project.write("good.png", PNG);
    lab.project.write("bad.png", &bad);
    // The second refusal makes the helper go without all of its images.
    let stubborn = Step::say("report").fail(Fault::BadImage, 1);
    let helper = script([read("good.png"), read("bad.png"), stubborn]);
    let steps = [
        read("good.png"),
        Step::tool("task", json!({"prompt": helper})),
    ];
    lab.complete("s", Api::Chat, &script(steps)).await;
    let requests = lab.model.requests();
    assert!(requests.last().unwrap().extends(&requests[1]));
}
