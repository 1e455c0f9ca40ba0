use kg_rag::{CiteOptions, Config};
use vlm_api::{Prompt, Vlm};

use crate::fakes::{Parrot, RULES, ask, config};

fn options(toml: &str) -> CiteOptions {
    let mut options = CiteOptions::default();
    options.search.config = config(toml).unwrap().into();
    options
}

#[test]
fn a_file_changes_only_its_keys() {
    let toml = "\u{FEFF}[messages]\r\nnot_covered = 'Unbekannt.'\r\n[prompts]\r\nwrite = 'Regeln: {rules} Frage: '\r\n";
    let parrot = Parrot::says("You must not park on a bridge.");
    let model = parrot.citing(RULES, options(toml));
    assert_eq!(ask(&model, &Prompt::new().text("Sourdough?")).unwrap().text, "Unbekannt.");
    assert_eq!(
        ask(&model, &Prompt::new().text("May I park on a bridge?")).unwrap().text,
        parrot.reply
    );
    assert!(parrot.last_asked().starts_with("Regeln: [1]"));
}

#[test]
fn a_models_name_follows_the_values_and_not_their_spelling() {
    let name = |toml: &str| Parrot::small().citing(RULES, options(toml)).name().to_owned();
    assert_eq!(name(""), name(Config::BUILT_IN));
    assert_ne!(name(""), name("thresholds.covered = 0.99"));
}

#[test]
fn a_mistake_is_named_with_its_file() {
    for (toml, cause) in [
        ("[thresholds]\ncovered = ", "line 2"),
        ("thresholds.coverd = 0.5", "coverd"),
        ("thresholds.covered = 'high'", "thresholds.covered"),
        ("weights.choice.model = nan", "weights.choice.model"),
        ("search.temperature = 0.0", "search.temperature"),
        ("prompts.write = 'Answer.'", "lacks {rules}"),
        (&"# padding\n".repeat(110_000), "over 1 MiB"),
    ] {
        let message = config(toml).unwrap_err().to_string();
        assert!(message.contains("own.toml") && message.contains(cause), "{message}");
    }
}

#[test]
fn braces_in_a_document_or_a_question_stay_text() {
    let parrot = Parrot::says("No.");
    let model = parrot.citing("Never park {seen} on a bridge {rules}.", CiteOptions::default());
    ask(&model, &Prompt::new().text("May I park on a bridge {rules}?")).unwrap();
    let asked = parrot.last_asked();
    assert!(
        asked.contains("Never park {seen} on a bridge {rules}.")
            && asked.ends_with("bridge {rules}?"),
        "{asked}"
    );
}
