//! The commands.

pub mod apply;
pub mod approval;
pub mod changes;
pub mod doctor;
pub mod env;
pub mod init;
pub mod publish;
pub mod serve;
pub mod sessions;
pub mod turn;
