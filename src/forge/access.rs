//! Whose words an agent may act on: people with write access, and the bots that the user has named.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::gh::Gh;
use super::request::Address;
use super::summary::RequestSummary;
use crate::model::error::Result;

#[derive(Clone, Debug, Deserialize)]
pub struct Actor {
    #[serde(rename = "__typename")]
    kind: String,
    pub login: String,
}

impl Actor {
    pub fn is_person(&self) -> bool {
        self.kind != "Bot"
    }
}

pub struct Access<'a> {
    gh: &'a Gh<'a>,
    host: String,
    repository_path: String,
    owner: String,
    bots: &'a [String],
    /// Only an account that has write access itself is told who else has. GitHub names no permission for an app.
    can_ask: bool,
    known: HashMap<String, bool>,
}

impl<'a> Access<'a> {
    pub fn of_request(gh: &'a Gh, summary: &RequestSummary, bots: &'a [String]) -> Result<Access<'a>> {
        Ok(Access::new(gh, &Address::of(&summary.request.url)?, summary.viewer_permission(), bots))
    }

    pub(super) fn new(gh: &'a Gh, repository: &Address, viewer_permission: &Value, bots: &'a [String]) -> Access<'a> {
        Access {
            host: repository.host.to_owned(),
            repository_path: repository.repository_path(),
            owner: repository.owner.to_owned(),
            can_ask: matches!(viewer_permission.as_str(), None | Some("ADMIN" | "MAINTAIN" | "WRITE")),
            known: HashMap::new(),
            gh,
            bots,
        }
    }

    /// Takes GitHub's word for a person, which it gives with each review.
    pub(super) fn note(&mut self, actor: &Actor, can_push: bool) {
        self.known.insert(actor.login.clone(), can_push);
    }

    /// Whether `actor` is obeyed. A deleted account is not. To be a member or a collaborator is not enough, since
    /// either may have only the right to read.
    pub(super) fn allows(&mut self, actor: Option<&Actor>) -> Result<bool> {
        let Some(actor @ Actor { login, .. }) = actor else { return Ok(false) };
        if !actor.is_person() {
            return Ok(self.bots.iter().any(|bot| bot.trim_end_matches("[bot]").eq_ignore_ascii_case(login)));
        }
        if let Some(known) = self.known.get(login) {
            return Ok(*known);
        }
        let mut can_write = login.eq_ignore_ascii_case(&self.owner);
        if !can_write && self.can_ask {
            let path = format!("{}/collaborators/{login}/permission", self.repository_path);
            let response = self.gh.api(Some(&self.host), &[&path], None)?;
            can_write = !matches!(response.status, 403 | 404)
                && matches!(response.json()?["permission"].as_str(), Some("admin" | "write"));
        }
        self.known.insert(login.clone(), can_write);
        Ok(can_write)
    }
}
