//! What a capable model writes is shown only if its sources back it.

use kg_rag::CiteOptions;
use vlm_api::{Answer, Prompt, Status};

use crate::fakes::{Parrot, ask};

const ISLAND: &str = "\
# Island code

## Rules for drivers

### 1. Tram lanes

You must not drive in a tram lane. However, you may enter a tram lane to reach a garage.

### 2. Alcohol

You must not drive with a breath alcohol level above 21 microgrammes or a blood alcohol level above 47 milligrammes.

### 3. Speed

| Vehicle | Village | Causeway |
| --- | --- | --- |
| Vans | 35 km/h | 85 km/h |
| Vans towing boats | 25 km/h | 65 km/h |

### 4. Ferries

You must switch off your engine on a ferry.

### 5. Fords

You may cross a ford only when the tide is low.

### 6. Quays

You must not reverse on a quay.

## Rules for cyclists

### 7. Piers

You must not ride along a pier after dusk.
";

fn answer(question: &str, reply: &'static str) -> Answer {
    ask(&Parrot::says(reply).citing(ISLAND, CiteOptions::default()), &Prompt::new().text(question))
        .unwrap()
}

const TOWING: &str = "What is the speed for vans towing boats on the causeway?";
const BLOOD: &str = "What is the blood alcohol level that I may drive with?";

#[test]
fn a_faithful_reply_stands() {
    for (question, reply) in [
        (TOWING, "Vans towing boats can go 65 km/h on the causeway."),
        (TOWING, "65 kilometres per hour."),
        (BLOOD, "You must not drive with a blood alcohol level above 47 mg."),
        (
            "May I drive in a tram lane?",
            "No, not as a rule. However, you may enter it to reach a garage.",
        ),
        ("May I cross a ford?", "Yes, but only when the tide is low."),
        ("Must I switch off my engine on a ferry?", "Yes. You have to switch off the engine."),
    ] {
        let answer = answer(question, reply);
        assert_eq!((answer.text.as_str(), answer.status), (reply, Status::Answered));
    }
}

#[test]
fn what_fails_gives_way_to_the_rules_own_words() {
    for (question, reply, rule) in [
        (TOWING, "The speed is 70 km/h [1].", "Causeway: 65 km/h"),
        (TOWING, "The speed is 65 mph [1].", "Causeway: 65 km/h"),
        (TOWING, "Vans towing boats can go 85 km/h on the causeway [2].", "Causeway: 65 km/h"),
        (BLOOD, "The blood alcohol level is 21 microgrammes [1].", "above 47 milligrammes"),
        ("May I reverse on a quay?", "Yes, you may reverse on a quay [1].", "You must not reverse"),
        ("May I reverse on a quay?", "Yes.", "You must not reverse"),
        (
            "May I reverse on a quay?",
            "Pedestrians must not reverse on a quay.",
            "You must not reverse",
        ),
        (
            "May I reverse on a quay?",
            "Seagulls nest beneath harbour cranes.",
            "You must not reverse",
        ),
        ("May I cross a ford?", "Yes, you may cross a ford.", "only when the tide is low"),
        (
            "Must I switch off my engine on a ferry?",
            "You do not have to switch off your engine.",
            "You must switch off",
        ),
    ] {
        let answer = answer(question, reply);
        let said = reply.trim_end_matches(['.', '[', ']', '1', '2', ' ']);
        assert!(
            answer.text.contains(rule) && !answer.text.contains(said),
            "{reply} gave {}",
            answer.text
        );
        assert_eq!(answer.status, Status::Quoted);
    }
}

#[test]
fn only_the_failing_sentence_is_dropped() {
    let answer =
        answer("May I reverse on a quay?", "You cannot reverse on a quay. The fine is 90 euros.");
    assert_eq!(answer.text, "You cannot reverse on a quay.\n\nYou must not reverse on a quay.");
}

#[test]
fn a_ban_without_its_exception_is_followed_by_the_whole_rule() {
    let answer =
        answer("May I drive in a tram lane?", "No, you must not drive in a tram lane [1].");
    assert!(
        answer.text.starts_with("No, you must") && answer.text.ends_with("to reach a garage."),
        "{}",
        answer.text
    );
}

#[test]
fn a_rule_for_someone_else_backs_nothing() {
    let reply = "You cannot go along a pier after dusk.";
    assert_eq!(answer("May I ride my bicycle along a pier after dusk?", reply).text, reply);
    assert!(!answer("May I drive along a pier after dusk?", reply).text.contains(reply));
}
