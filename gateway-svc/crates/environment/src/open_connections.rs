//! Everything that is open to one box, kept in one place so that it can all be closed at once.

use std::sync::{Arc, Weak};

use gateway_ssh::SshConnection;
use outrigger_protocol::transport::Channel;
use parking_lot::Mutex;

/// The SSH connections to one box, and the channel to its workspace server.
#[derive(Default)]
pub(crate) struct OpenConnections {
    ssh: Mutex<Vec<Weak<SshConnection>>>,
    workspace: Mutex<Option<Channel>>,
}

impl OpenConnections {
    /// Notes a connection for [`Self::close_all`], without keeping it open.
    pub fn track(&self, connection: &Arc<SshConnection>) {
        let connection = Arc::downgrade(connection);
        let mut ssh = self.ssh.lock();
        ssh.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&connection));
        ssh.push(connection);
    }

    /// The channel to the workspace server, if there is one and it is still open.
    pub fn workspace(&self) -> Option<Channel> {
        let channel = self.workspace.lock().clone();
        channel.filter(|channel| !channel.is_closed())
    }

    pub fn keep_workspace(&self, channel: Channel) {
        *self.workspace.lock() = Some(channel);
    }

    pub fn forget_workspace(&self) {
        *self.workspace.lock() = None;
    }

    pub fn close_all(&self) {
        self.forget_workspace();
        for connection in self.ssh.lock().drain(..) {
            if let Some(connection) = connection.upgrade() {
                connection.close("the Gateway closed it");
            }
        }
    }
}
