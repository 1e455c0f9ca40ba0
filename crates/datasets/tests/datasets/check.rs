use datasets::{ProblemKind, Report};
use serde_json::json;

use crate::*;

fn check(paths: &[PathBuf]) -> (Report, Vec<String>) {
    let report = datasets::check(paths, &ReadOptions::default(), &mut |_| {});
    let messages = report.problems.iter().map(|problem| problem.message.clone()).collect();
    (report, messages)
}

#[test]
fn each_kind_of_problem_is_found_at_its_place() {
    let folder = Folder::new();
    folder.write("red.png", png("red"));
    folder.write("page.png", "<html>Not found</html>");
    let path = folder.write_lines("a.jsonl", [
        json!({"id": "a", "question": "Go?", "images": ["red.png"], "options": ["Yes", "No"], "answers": ["A"]}),
        json!({"id": "b", "question": "go? ", "images": ["red.png"], "options": ["No", "Yes"], "answers": ["A"]}),
        json!({"id": "a", "question": "Why?", "images": ["gone.png", "page.png"], "answers": ["Ice."]}),
        json!({"id": "c", "question": "How?", "images": ["gone.png"]}),
        json!({"id": "d", "question": "Who?", "options": ["Car", "car"], "answers": ["A"]}),
        json!({"id": "e", "question": "When?", "options": ["Now", "Later"], "answers": ["D"]}),
        json!([]),
    ]);
    let (report, messages) = check(&[path]);
    let expected = [
        "a.jsonl, line 1, with another answer",
        "gone.png: ",
        "page.png: it is not a JPEG",
        "line 3: sample \"a\": its id is repeated from",
        "line 5: sample \"d\": the option \"car\" is there twice",
        "line 6: sample \"e\": the answer \"D\"",
        "line 7: the record is not a JSON object",
        "line 4: sample \"c\": it has no answer",
    ];
    assert_messages(&messages, &expected);
    assert_eq!(report.samples, 5);
    assert_eq!(report.counts[&ProblemKind::MissingPicture], 2);
    assert_eq!(report.counts[&ProblemKind::AnswerOutsideOptions], 1);
}

#[test]
fn leaks_are_found_by_scene_by_picture_content_and_by_question() {
    let folder = Folder::new();
    // These differ only after the part of a file that is read at first.
    let long = |last| [png("red"), vec![0; 5000], vec![last]].concat();
    for (name, last) in [("a.png", 1), ("copy.png", 1), ("other.png", 2)] {
        folder.write(name, long(last));
    }
    let train = folder.write_lines(
        "train.jsonl",
        [
            json!({"question": "Go?", "images": ["a.png"], "scene": "s1", "answers": ["No"]}),
            json!({"question": "What is the limit?", "answers": ["30"]}),
        ],
    );
    let test = folder.write_lines(
        "test.jsonl",
        [
            json!({"question": "Go?", "images": ["other.png"]}),
            json!({"question": "Wet?", "images": ["copy.png"]}),
            json!({"question": "Dark?", "scene": "s1"}),
            json!({"question": "Icy?", "scene": "s1"}),
            json!({"question": "What is the limit?"}),
        ],
    );
    let expected = [
        "test.jsonl, line 2: sample \"2\": its picture or video is in another split",
        "line 3: sample \"3\": its scene \"s1\"",
        "line 5: sample \"5\": the same question",
    ];
    assert_messages(&check(&[train, test]).1, &expected);
}

#[test]
fn one_file_is_divided_by_its_split_column() {
    let folder = Folder::new();
    let text = "question,answer,scene,split\nGo?,No,s1,dev\nWet?,,s2,test\nDark?,,s1,test\n";
    assert_messages(&check(&[folder.write("a.csv", text)]).1, &["line 4: sample \"3\": its scene"]);
}
