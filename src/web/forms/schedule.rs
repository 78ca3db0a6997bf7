//! The forms of a schedule.

use super::form::{Form, Manner};
use crate::ops::schedule::{self, Listing};
use crate::web::site::Site;

pub fn offered(schedule: &Listing) -> Vec<Form> {
    let remove = form(schedule, "Remove", Manner::Destructive, "It is deleted, with its variables. Its runs stay.");
    if schedule.error.is_some() {
        return vec![remove];
    }
    vec![fire(schedule), form(schedule, if schedule.paused { "Resume" } else { "Pause" }, Manner::Direct, ""), remove]
}

pub fn find(site: &Site, name: &str) -> Option<Listing> {
    schedule::list(&site.context).ok()?.into_iter().find(|schedule| schedule.name == name)
}

pub fn fire_by_name(site: &Site, name: &str) -> Option<Form> {
    find(site, name).filter(|schedule| schedule.error.is_none()).map(|schedule| fire(&schedule))
}

fn fire(schedule: &Listing) -> Form {
    form(schedule, "Fire", Manner::Folded, "It starts its run now.").about(&schedule.last.as_ref().map(|last| last.at))
}

/// Another schedule may have taken its name since.
fn form(Listing { name, cron, args, cwd, .. }: &Listing, label: &str, manner: Manner, prompt: &str) -> Form {
    Form::new(&format!("/schedules/{name}"), label, manner, prompt).assuming(&(cron, args, cwd))
}
