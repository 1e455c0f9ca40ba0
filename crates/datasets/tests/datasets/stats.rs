use serde_json::json;

use crate::*;

fn stats() -> datasets::Stats {
    let folder = Folder::new();
    let path = folder.write_lines("a.jsonl", [
        json!({"question": "Is the light red?", "images": ["a.jpg"], "options": ["Yes", "Not at all"],
               "answers": ["B"], "task": "see", "category": "<script>alert(1)</script>"}),
        json!({"question": "Which light isn’t lit, and why?", "images": ["a.jpg", "b.jpg"],
               "answers": ["The red one.", "Red"], "task": "think", "scene": "s", "note": 1}),
        json!({"question": "红灯", "task": "see"}),
        json!({}),
    ]);
    datasets::stats(&path, &ReadOptions::default(), &mut |_| {}).unwrap()
}

#[test]
fn samples_lengths_and_words_are_counted() {
    let stats = json!(stats());
    let expected = json!({
        "samples": 3, "skipped": 1, "unanswered": 1, "pictures": 2, "scenes": 1,
        "by_kind": {"single_choice": 1, "open": 2},
        "question_words": {"count": 3, "mean": 4.0, "median": 4, "max": 6, "histogram": {"2": 1, "4": 1, "6": 1}},
        "right_letters": {"B": 1},
        "frequent_answer_words": [["red", 2], ["one", 1]],
        "other_keys": {"note": 1},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&stats[key], value, "{key}");
    }
    assert_eq!(stats["frequent_question_words"][0], json!(["light", 2]));
    assert_eq!(stats["by_task"]["see"]["option_words"]["histogram"], json!({"1": 1, "3": 1}));
    assert_eq!(stats["by_task"]["think"]["answer_words"]["mean"], 2.0);
}

#[test]
fn the_page_plots_each_length_and_keeps_markup_as_text() {
    let page = stats().to_html("<b>.jsonl");
    assert_eq!(page.matches("<svg").count(), 3 + 2 + 2);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<b>"));
    assert!(datasets::Stats::default().to_html("empty").contains("Samples: 0"));
}
