//! The calls that only Linux has, under plain names. A port to another system starts here.
//!
//! - [`fs`]: open folders, and the file systems that hold them.
//! - [`net`]: Unix socket paths of any length, and TCP acknowledgements.
//! - [`process`]: listing, marking, limiting and signalling other processes.
//! - [`system`]: facts about the running kernel.
//! - [`wall`]: walling a thread and its children in.
//! - [`watch`]: being told of changes in folders.
//!
//! Each function is a thin wrapper with no policy of its own. Code that runs only on a box, such as
//! the sandbox, calls Linux directly, because every box runs Linux.

pub mod fs;
pub mod net;
pub mod process;
pub mod system;
pub mod wall;
pub mod watch;
