//! What needs the real Gateway: crashes, the user's own git settings, an ordinary account, and SSH.
