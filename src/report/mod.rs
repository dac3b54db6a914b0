//! Showing a run: as it goes, and as a file afterwards.

pub mod html;
pub mod junit;
pub mod progress;
