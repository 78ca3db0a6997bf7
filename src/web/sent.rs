//! The forms that have been carried out, so that one which is sent twice is carried out once.
//!
//! They are kept only in memory. After a restart, a form that is sent again is refused because the state that it was
//! drawn for is gone, or else its key is that of the run which it has started.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::OwnedMutexGuard;

use crate::model::error::{Error, Result};

/// The oldest makes way for one more than this.
const KEPT: usize = 1000;
/// How every form has its key when it is drawn. The frame fills it in, so that the page's tag does not depend on it.
const BLANK_KEY: &str = r#"name="form-key" value="""#;

#[derive(Default)]
pub struct SentForms {
    sent: Mutex<VecDeque<Sent>>,
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

struct Sent {
    key: String,
    /// A digest of its address and its fields.
    content: String,
    /// The page that it led to.
    next: String,
}

/// Gives each form of `page` a new key. No text of a user or an agent can look like the blank one, since its quotes would
/// be escaped.
pub fn with_keys(page: &str) -> String {
    let mut parts = page.split(BLANK_KEY);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |page, part| page + &format!(r#"name="form-key" value="{:032x}"{part}"#, fastrand::u128(..)))
}

impl SentForms {
    /// The forms of one run, batch or schedule take turns, so that none changes it between another's check and its action.
    pub async fn turn(&self, owner: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(owner).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(owner.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// What `act` gives, or gave the first time. A form that was refused may be sent again with its key.
    pub fn once(&self, key: &str, content: String, act: impl FnOnce() -> Result<String>) -> Result<String> {
        let all = || self.sent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sent) = all().iter().find(|sent| sent.key == key) {
            let changed =
                || Error::new("this form has been sent already, with other values").hint("load the page again");
            return if sent.content == content { Ok(sent.next.clone()) } else { Err(changed()) };
        }
        let next = act()?;
        let mut all = all();
        all.push_front(Sent { key: key.into(), content, next: next.clone() });
        all.truncate(KEPT);
        Ok(next)
    }
}
