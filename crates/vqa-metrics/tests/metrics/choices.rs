use vqa_metrics::read_letters;

const OPTIONS: [&str; 4] = ["Speed up", "Give way", "Turn left", "Do not turn left"];

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|&(reply, expected)| {
            (reply, String::from_iter(read_letters(reply, &OPTIONS)), expected)
        })
        .filter(|(_, read, expected)| read != expected)
        .collect();
    assert!(wrong.is_empty(), "(reply, read, expected): {wrong:#?}");
}

#[test]
fn a_declared_answer_wins() {
    check(&[
        ("Option A looks fine. <answer>B, D</answer>", "BD"),
        ("<answer> c </answer>", "C"),
        (r"So $\boxed{\text{C}}$", "C"),
        ("The answer is A. No, wait: the answer is (C).", "C"),
        ("**Answer:** B\nOption A would be reckless.", "B"),
        ("Answer: B. This answer is correct.", "B"),
        ("Answer: B, a cyclist has priority", "B"),
        ("The answer is B, C is wrong.", "B"),
        ("The answer is A because the road is clear.", "A"),
        ("The answers are A, B and D.", "ABD"),
        ("Answer:\nA. Speed up\nC. Turn left", "AC"),
        ("The correct option is D", "D"),
        (r#"{"answer": "B"}"#, "B"),
        ("答案：ＡＣ", "AC"),
        ("答案是B。", "B"),
        ("Antwort: C", "C"),
        ("Die richtige Antwort ist C.", "C"),
        ("Réponse : B, car il a la priorité", "B"),
        ("Vastaus: A, D", "AD"),
        ("Wrong: A", ""),
        ("The answer is not A; it is C.", "C"),
        ("Not A but B", "B"),
        ("不是A，而是C", "C"),
        ("<think>The answer is A.</think>\nD", "D"),
        ("The answer is A, surely.</think>B", "B"),
    ]);
}

#[test]
fn bare_labels_are_read_in_any_case() {
    check(&[
        ("b", "B"),
        ("a", "A"),
        (" B.", "B"),
        ("(c)", "C"),
        ("A, C", "AC"),
        ("a and c", "AC"),
        ("A C", "AC"),
        ("C、A", "AC"),
        ("ACD", "ACD"),
        ("A\nC", "AC"),
        ("__D__", "D"),
        ("BAD", ""),
        ("ACT", ""),
        ("acd", ""),
        ("E", ""),
    ]);
}

#[test]
fn a_letter_stated_first_survives_a_long_explanation() {
    check(&[
        ("B\n\nOption A ignores the cyclist, and (C) crosses her path.", "B"),
        ("B. Give way. Option A ignores the cyclist, and option C crosses her path.", "B"),
        ("B. Give way\n\nWhy:\nA. This ignores the cyclist.\nC. This crosses her path.", "B"),
        ("C, because option A is too risky.", "C"),
        ("B. A driver must go, as option C would block the junction.", "B"),
        ("B. Give way, not C. Turn left", "B"),
        ("A. Speed up, C. Turn left", "AC"),
        ("(A) Speed up and (C) Turn left", "AC"),
        ("(B) Give way, since (A) would be reckless.", "B"),
        ("A. Speed up\nC. Turn left", "AC"),
    ]);
}

#[test]
fn marked_labels_count_unless_negated() {
    check(&[
        ("I would go for option B here.", "B"),
        ("It is not (A) but (C).", "C"),
        ("Option A is incorrect. Option D fits.", "D"),
        ("Options A and B are wrong, which leaves (C).", "C"),
        ("Both options A and C apply.", "AC"),
        ("Let me see.\nB) Give way", "B"),
        ("I think B is correct.", "B"),
        ("The answer is not (A).", ""),
    ]);
}

#[test]
fn an_option_may_be_named_by_its_text() {
    check(&[
        ("A driver should give way.", "B"),
        ("Do not turn left!", "D"),
        ("Answer: A driver should turn left", "C"),
        ("Speed up or give way.", ""),
        ("Don't speed up.", ""),
    ]);
}

#[test]
fn words_are_not_labels_and_nothing_is_guessed() {
    check(&[
        ("", ""),
        ("A car is waiting.", ""),
        ("The answer is a matter of taste.", ""),
        ("A U-turn is allowed.", ""),
        ("a.m. or p.m.?", ""),
        ("<think>It must be (B), or", ""),
    ]);
    let ten: Vec<_> = (1..=10).map(|count| format!("{count} cars")).collect();
    assert_eq!(read_letters("I cannot tell.", &ten), []);
    assert_eq!(read_letters("Answer: I'm not sure.", &ten), []);
    assert_eq!(read_letters("Answer: I", &ten), ['I']);
    assert_eq!(read_letters("I see 10 cars.", &ten), ['J']);
}
