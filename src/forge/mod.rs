//! GitHub: its repositories, pull requests and issues, and the CLI through which they are reached.

mod access;
mod api;
mod ci;
mod comments;
mod gh;
mod issues;
mod repository;
mod request;
mod summary;
mod visible;
mod vouching;

pub use self::access::Access;
pub use self::ci::CiJob;
pub use self::comments::Comment;
pub use self::gh::{Gh, account};
pub use self::issues::Issues;
pub use self::repository::RepositoryName;
pub use self::request::{NewRequest, PullRequest, RequestState};
pub use self::summary::{RequestSummary, fingerprint};
