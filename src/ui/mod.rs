//! What people see: screens of text, the dashboard and the report.

pub mod backlog;
pub mod batch;
pub mod comment_file;
pub mod html;
pub mod line;
pub mod mermaid;
pub mod next;
pub mod overview;
pub mod patch;
pub mod plan;
pub mod progress;
pub mod project;
pub mod report;
pub mod review;
pub mod schedules;
pub mod screen;
pub mod tables;
#[cfg(feature = "top")]
pub mod top;
pub mod usage;
pub mod work;
