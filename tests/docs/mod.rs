//! What the manual and the man page say of the command line.

mod commands;
mod man;
