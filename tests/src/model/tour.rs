//! The tour: a sample project with one bug, and the steps that find it, fix it and commit.

use std::{fs, io, path::Path, time::Duration};

use serde_json::json;

use super::Step;

/// Slow enough to be seen streaming.
const PACE: Duration = Duration::from_millis(15);

const SAMPLE: [(&str, &str); 3] = [
    (
        "README.md",
        "# Sample\n\n`sh total.sh 1 2 3` adds its arguments. `sh test.sh` tests it.\n",
    ),
    (
        "total.sh",
        "#!/bin/sh\ntotal=1\nfor number in \"$@\"; do\n    total=$((total + number))\ndone\necho \"$total\"\n",
    ),
    (
        "test.sh",
        "#!/bin/sh\ngot=$(sh total.sh 1 2 3)\n[ \"$got\" = 6 ] || { echo \"FAIL: expected 6, got $got\"; exit 1; }\n\
         echo PASS\n",
    ),
];

pub fn write_sample(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    SAMPLE
        .iter()
        .try_for_each(|(name, text)| fs::write(dir.join(name), text))
}

pub fn steps() -> impl Iterator<Item = Step> {
    let look = "echo \"user: $(id -un)\"; echo \"network: $(sed -n 's/^ *\\([^ :]*\\):.*/\\1/p' /proc/net/dev | xargs)\"";
    [
        Step::exec(look).saying(
            "[Scripted model: these replies are fixed, and no AI is involved. The box and the tools are real.]\n\n\
             First, a look at where this runs.",
        ),
        Step::exec("sh test.sh").saying("Now the project's test."),
        Step::tool("read", json!({ "path": "total.sh" })).saying("Next, the script that it tests."),
        Step::tool("edit", json!({ "path": "total.sh", "old": "total=1", "new": "total=0" }))
            .saying("The sum starts at 1 instead of 0."),
        Step::exec("sh test.sh && git commit -qam 'Start the total at zero' && git log --oneline -1")
            .saying("Testing again, and committing if it passes."),
        Step::say("That is the end of the script. The fix to total.sh comes back on the session's branch."),
    ]
    .into_iter()
    .map(|step| step.slowly(PACE))
}
