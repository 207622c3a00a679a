//! The generated gRPC clients. They take replies of any size, since the Gateway bounds its own.

use outrigger_protocol::{
    control::{
        changes_service_client::ChangesServiceClient,
        environment_service_client::EnvironmentServiceClient,
        gateway_service_client::GatewayServiceClient, project_service_client::ProjectServiceClient,
        session_service_client::SessionServiceClient,
    },
    transport::Channel,
};

pub fn sessions(channel: Channel) -> SessionServiceClient<Channel> {
    SessionServiceClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn changes(channel: Channel) -> ChangesServiceClient<Channel> {
    ChangesServiceClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn environments(channel: Channel) -> EnvironmentServiceClient<Channel> {
    EnvironmentServiceClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn projects(channel: Channel) -> ProjectServiceClient<Channel> {
    ProjectServiceClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn gateway(channel: Channel) -> GatewayServiceClient<Channel> {
    GatewayServiceClient::new(channel)
}
