//! A call of a tool of an MCP server that the loop runs. The server defines the tool, so it has no
//! entry in the registry.

use outrigger_mcp::{CALL_CANCELLED, CallOutput};
use outrigger_protocol::worker::ToolCall;

use super::{
    answer::{ToolAnswer, ToolError, ToolReply, quote},
    image::ImageFormat,
    toolbox::Toolbox,
};
use crate::{stop::StopSignal, text::add_remark};

pub async fn run(
    toolbox: &Toolbox,
    server_name: &str,
    call: &ToolCall,
    signal: &StopSignal,
) -> ToolAnswer {
    let Some(server) = toolbox.mcp_servers.get(server_name) else {
        let name = quote(&call.name);
        return Err(ToolError::new(format!(
            "The tool {name} is not offered now. Use one that is."
        )));
    };
    let calling = async {
        let tool = server.client.find_tool(&call.name).await?;
        server.client.call(tool, &call.arguments).await
    };
    let output = tokio::select! {
        biased;
        () = signal.cancelled() => return Err(ToolError::cancelled(CALL_CANCELLED)),
        output = toolbox.jobs.track_activity(calling) => output,
    };
    match output {
        Ok(output) if output.is_error => Err(ToolError::new(output.text)),
        Ok(output) => Ok(with_checked_images(output)),
        Err(error) => Err(ToolError::new(error.describe(server_name))),
    }
}

fn with_checked_images(output: CallOutput) -> ToolReply {
    let mut reply = ToolReply::from(output.text);
    for image in output.images {
        let format = ImageFormat::detect(&image.data);
        match format.map(|format| format.read(&image.data[..])) {
            Some(Ok(checked)) => reply.images.extend(checked.images),
            _ => add_remark(
                &mut reply.text,
                "An image is left out, because no model can take it.",
            ),
        }
    }
    reply
}
