//! Gives a provider's failure its class.
//!
//! A code says most, and a status next. Words decide only where those are missing, or among the things that
//! providers use one status for: 429 and 400 are both sent for an empty account.

use std::ops::RangeInclusive;

use self::Clue::{Code, Says, Status};
use crate::model::outcome::Class::{
    self, Authentication, Billing, ContextOverflow, CutOff, RateLimit, ServerError, UnavailableModel,
};
use crate::model::outcome::Fault;

enum Clue {
    /// An error's type or code, in lower case. CLIs often pass it on only within the message.
    Code(&'static [&'static str]),
    Status(RangeInclusive<u64>),
    /// One of these phrases, with one of these statuses or with none. `…` stands for any words.
    Says(&'static [u64], &'static [&'static str]),
}

/// The statuses that say no more than that the request was refused.
const VAGUE: &[u64] = &[400, 422];
/// Those too that are sent both for a limit that passes and for an empty account.
const OF_LIMITS: &[u64] = &[400, 403, 422, 429];

/// The words after which a number is a status.
const ANNOUNCERS: [&str; 8] =
    ["status", "error", "code", "http", "rejected", "statuscode", "status_code", "httpstatuscode"];

/// The first that fits decides.
#[rustfmt::skip]
const RULES: &[(Class, Clue)] = &[
    (Billing, Code(&[
        "insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active", "budget_exceeded",
        "exceeded_current_quota_error", "insufficient_balance", "insufficient_credits", "usage_not_included",
        "payment_required", "arrearage", "creditserror",
    ])),
    (Billing, Status(402..=402)),
    (ContextOverflow, Code(&[
        "context_length_exceeded", "exceed_context_size_error", "request_too_large",
        "model_max_prompt_tokens_exceeded", "contextwindowexceedederror", "string_above_max_length",
    ])),
    (ContextOverflow, Status(413..=413)),
    (UnavailableModel, Code(&[
        "model_not_found", "model_decommissioned", "model_not_supported", "model_not_available", "invalid_model",
        "unknown_model", "deploymentnotfound",
    ])),
    (ServerError, Code(&["overloaded_error", "serviceunavailableexception", "internalserverexception"])),
    (Authentication, Code(&["invalid_api_key", "api_key_invalid", "authentication_error", "unauthenticated"])),
    // One request is larger than a minute's allowance, so no wait would help.
    (ContextOverflow, Says(OF_LIMITS, &["request too large for"])),
    (RateLimit, Code(&["usage_limit_reached", "rate_limit_exceeded", "throttlingexception"])),
    // A limit that will pass often comes with an offer to pay for more.
    (RateLimit, Says(OF_LIMITS, &[
        "hit your usage limit", "rate limit", "docs/rate-limits", "limit … resets",
        "usage … resets", "quota … retry in",
    ])),
    // MiniMax sends these words with a 500.
    (Billing, Says(&[500], &["insufficient balance"])),
    (Billing, Says(OF_LIMITS, &[
        "credit balance", "insufficient … credit", "insufficient balance", "balance is insufficient",
        "insufficient account balance", "insufficient … fund", "out of … credit",
        "extra usage", "more credits", "available credits", "any credits", "credits … depleted", "credit limit",
        "spending limit", "spending cap", "spend limit", "spend cap", "budget … exceeded", "exceeded … budget",
        "key limit exceeded", "specified … usage limit", "payment required", "payment method", "recharge", "top up",
        "billing … enabled", "enable billing", "billing hard limit", "past due", "overdue", "unpaid",
    ])),
    // Gemini uses the next rule's words for a limit that passes.
    (RateLimit, Code(&["resource_exhausted"])),
    (Billing, Says(OF_LIMITS, &["billing details"])),
    (RateLimit, Status(429..=429)),
    (RateLimit, Code(&["rate_limit_error", "rate_limit", "too_many_requests", "servicequotaexceededexception"])),
    (UnavailableModel, Says(&[400, 403, 422], &["access to … model", "model access"])),
    (Authentication, Status(401..=401)),
    (Authentication, Status(403..=403)),
    (UnavailableModel, Status(404..=404)),
    (ServerError, Status(500..=599)),
    (ServerError, Status(408..=408)),
    // Claude Code makes this code from the message's words.
    (ContextOverflow, Code(&["prompt_too_long"])),
    // A limit on tokens in a minute or a day is not one on the context.
    (RateLimit, Says(VAGUE, &["throttl", "too many tokens … wait", "tokens per min", "tokens per day"])),
    (ContextOverflow, Says(VAGUE, &[
        "context window", "context length", "context size", "context limit", "prompt … too long", "input … too long",
        "maximum prompt length", "token count … exceeds", "range of input length", "reduce the length",
    ])),
    (RateLimit, Says(VAGUE, &["rate_limit", "usage limit", "your limit", "quota", "too many requests"])),
    (ContextOverflow, Says(VAGUE, &["too long", "too many … tokens", "too large for model", "model token limit"])),
    (Authentication, Says(VAGUE, &[
        "api key", "api-key", "unauthorized", "authentication", "not logged in", "/login", "token … expired",
        "credentials",
    ])),
    (UnavailableModel, Says(VAGUE, &[
        "model … not found", "model … not exist", "model is not supported", "model … no longer", "model identifier",
        "invalid model", "valid model", "unknown model", "unsupported model", "no such model", "unknown provider",
        "no models available",
    ])),
    (CutOff, Says(VAGUE, &["output token", "max_output_tokens", "stream ended", "stream closed", "connection dropped"])),
    (ServerError, Says(VAGUE, &[
        "high demand", "overloaded", "server error", "at capacity", "connect", "network", "timed out", "error sending",
        "fetch failed",
    ])),
];

/// `codes` are any that the CLI gives apart from the message.
pub fn class(status: Option<u64>, codes: &str, message: &str) -> Class {
    let text = format!("{message} {codes}").to_lowercase();
    let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect();
    let status = status.or_else(|| status_among(&words));
    let says =
        |phrase: &&str| phrase.split(" … ").try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1)).is_some();
    let fits = |clue: &Clue| match clue {
        Code(codes) => codes.iter().any(|code| words.contains(code)),
        Status(range) => status.is_some_and(|status| range.contains(&status)),
        Says(statuses, phrases) => status.is_none_or(|status| statuses.contains(&status)) && phrases.iter().any(says),
    };
    RULES.iter().find(|(_, clue)| fits(clue)).map_or(Class::Other, |(class, _)| *class)
}

/// As in `429 {…}`, `API error (429): …` or `last status: 429`.
fn status_among(words: &[&str]) -> Option<u64> {
    let before = [&"status"].into_iter().chain(words);
    let mut announced = before.zip(words).filter(|(before, _)| ANNOUNCERS.contains(before));
    announced.find_map(|(_, word)| word.parse().ok().filter(|status| (400..600).contains(status)))
}

pub fn provider(status: Option<u64>, codes: &str, message: &str) -> Fault {
    let class = class(status, codes, message);
    let words = match class {
        RateLimit => "the provider's rate limit was reached",
        Billing => "the provider wants payment",
        Authentication => "the provider refused the credentials",
        UnavailableModel => "the model is not available",
        ServerError => "the provider failed",
        ContextOverflow => "the conversation does not fit the model's context",
        CutOff => "the answer was cut off",
        Class::NotInstalled | Class::TooOld | Class::Other => "the provider refused the request",
    };
    Fault::provider(class, format!("{words}: {message}"))
}

/// What a CLI said as it gave up by itself, if that is about its model or its login.
pub fn of_setup(message: &str) -> Option<Fault> {
    Some(provider(None, "", message)).filter(|fault| matches!(fault.class, Some(Authentication | UnavailableModel)))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn providers_own_replies_in_each_form_that_a_cli_passes_on() {
        for line in include_str!("../../fixtures/provider-errors.jsonl").lines() {
            let row: Value = line.parse().unwrap();
            let (status, body) = (&row["status"], &row["body"]);
            let message = message_of(body);
            let forms = [
                (None, format!("{status} {body}")),
                (None, format!("Some API error ({status}): {body}")),
                (None, format!("unexpected status {status} Oops: {message}")),
                (status.as_u64(), message.to_owned()),
            ];
            for (status, message) in forms {
                assert_eq!(class(status, "", &message).to_string(), row["class"], "{message}");
            }
        }
    }

    /// Some CLIs pass on neither the status nor the code.
    #[test]
    fn words_alone_give_the_class_or_none() {
        for line in include_str!("../../fixtures/provider-errors.jsonl").lines() {
            let row: Value = line.parse().unwrap();
            let found = class(None, "", message_of(&row["body"]));
            assert!(found == Class::Other || found.to_string() == row["class"], "{found}: {line}");
        }
    }

    #[test]
    fn a_status_outweighs_the_words_of_any_other_reply() {
        for line in include_str!("../../fixtures/provider-errors.jsonl").lines() {
            let row: Value = line.parse().unwrap();
            let behind_429 = if row["class"] == "billing" { Billing } else { RateLimit };
            for (status, expected) in
                [(429, behind_429), (401, Authentication), (404, UnavailableModel), (503, ServerError)]
            {
                assert_eq!(class(Some(status), "", message_of(&row["body"])), expected, "{status}: {line}");
            }
        }
    }

    fn message_of(body: &Value) -> &str {
        [&body["error"]["message"], &body["message"], &body["error"]].into_iter().find_map(Value::as_str).unwrap()
    }

    #[test]
    fn what_misleads() {
        let table = [
            (
                RateLimit,
                "You’ve hit your usage limit. Visit the settings to purchase more credits or try again at 1:00 PM.",
            ),
            (
                RateLimit,
                "429 RESOURCE_EXHAUSTED You exceeded your current quota, please check your plan and billing details.",
            ),
            (RateLimit, "429 Rate limit exceeded: free-models-per-day. Add more credits to unlock the rest"),
            (RateLimit, "You're out of extra usage · resets 3pm"),
            (RateLimit, "Throttling error: Too many tokens, please wait before trying again."),
            (RateLimit, r#"{"statusCode":429,"message":"the prompt is too long for this minute"}"#),
            (RateLimit, "rate_limit_error: reduce the length of your prompts"),
            (Authentication, "invalid_api_key: top up, or mind the rate limit"),
            (Billing, "Quota exceeded. Check your plan and billing details."),
            (Billing, "429 RESOURCE_EXHAUSTED Your prepayment credits are depleted."),
            (Billing, "403 Your team doesn't have any credits yet."),
            (Billing, "500 insufficient balance (1008)"),
            (ContextOverflow, "429 rate_limit_exceeded Request too large for gpt-4o on tokens per min"),
            (UnavailableModel, "403 You don't have access to the model with the specified model ID."),
            (UnavailableModel, "Error: Model \"nope\" not found."),
            (Authentication, "No API key found for openai."),
            (RateLimit, "429 This would exceed your rate limit. Add a payment method to raise it."),
            (ServerError, "503 insufficient capacity behind the load balancer; billing is not enabled for bursts"),
            (ServerError, "504 the upstream took too long"),
            (ServerError, "529 Overloaded, and close to your limit"),
            (Class::Other, "400 'temperature' is not supported with this model"),
            (Class::Other, "400 messages.429.content: field required"),
        ];
        for (expected, message) in table {
            assert_eq!(class(None, "", message), expected, "{message}");
        }
        assert_eq!(class(Some(429), "insufficient_quota", "words that nobody has seen"), Billing);
    }
}
