use datasets::Region;
use serde_json::json;

use crate::*;

fn warnings(path: &Path) -> Vec<String> {
    datasets::open(path, &ReadOptions::default()).unwrap().warnings().to_vec()
}

#[test]
fn coda_lm_has_three_tasks_and_boxes() {
    let folder = Folder::new();
    let annotation = json!({
        "general_perception": {"vehicles": [], "description and explanation": "A van blocks us."},
        "region_perception": {"1": {
            "description and explanation": "A cone.", "box": [10, 20, 30, 40], "category_name": "bollard"}},
        "driving_suggestion": "Slow down.",
    });
    folder.write("CODA-LM/Train/val_0000.json", "{\"general");
    folder.write("CODA-LM/Train/val_0001.json", annotation.to_string());
    let test = folder.write("CODA-LM/Test/test_0002.json", annotation.to_string());

    let (samples, errors) = read(&folder.path("CODA-LM/Train"));
    assert_messages(&errors, &["val_0000.json, line 1: the file is cut off"]);
    let expected =
        ["val_0001_general_perception", "val_0001_object_1", "val_0001_driving_suggestion"];
    assert_eq!(ids(&samples), expected);
    let answers: Vec<_> = samples.iter().map(|sample| sample.answers.concat()).collect();
    assert_eq!(answers, ["A van blocks us.", "A cone.", "Slow down."]);
    let region = &samples[1];
    assert_eq!(region.images, [folder.picture("val/images/0001.jpg")]);
    assert_eq!(region.regions, [Region::from([10.0, 20.0, 30.0, 40.0])]);
    assert_eq!(region.task.as_deref(), Some("region_perception"));
    assert_eq!(region.category.as_deref().map(datasets::coda_lm_group), Some("barrier"));

    assert_eq!(read_clean(&test)[2].answers, ["Slow down."]);
    let withheld = folder.write("CODA-LM/Test/test_0003.json", r#"{"general_perception": {}}"#);
    assert!(read_clean(&withheld).iter().all(|sample| sample.answers.is_empty()));
    assert_messages(&read(&folder.path("CODA-LM")).1, &["splits in it: \"Test\", \"Train\""]);
}

#[test]
fn coda_lms_converted_files_take_their_task_from_their_name() {
    let folder = Folder::new();
    let line =
        json!({"question_id": 0, "image": "val/images/1.jpg", "question": "Go?", "answer": "No."});
    let path = folder.write_lines("CODA-LM/Val/vqa_anno/driving_suggestion.json", [line]);
    let sample = &read_clean(&path)[0];
    assert_eq!(sample.id, "driving_suggestion_0");
    assert_eq!(sample.task.as_deref(), Some("driving_suggestion"));
    assert_eq!(sample.images, [folder.picture("val/images/1.jpg")]);
}

#[test]
fn drivelm_is_counted_as_its_challenge_counts() {
    let folder = Folder::new();
    let frame = json!({
        "QA": {
            "behavior": [{"Q": "What next? Options: A. Turn left. B. Stop.", "A": "B", "tag": [0]}],
            "planning": [{"A": "No question."}],
            "perception": [{"Q": "What is <c1,CAM_FRONT,8.5,9.0>?", "A": "A bus.", "C": null}],
        },
        "image_paths": {"CAM_BACK": "../nuscenes/b.jpg", "CAM_FRONT": "../nuscenes/f.jpg"},
    });
    let scenes =
        json!({"s1": {"key_frames": {"f1": frame}}, "s2": {}, "s0": {"key_frames": {"f2": frame}}});
    let (samples, errors) = read(&folder.write("QA/train.json", scenes.to_string()));
    assert_eq!(ids(&samples), ["s1_f1_0", "s1_f1_2", "s0_f2_0", "s0_f2_2"]);
    let pictures =
        ["QA/../nuscenes/f.jpg", "QA/../nuscenes/b.jpg"].map(|name| folder.picture(name));
    assert_eq!(samples[0].images, pictures);
    assert_eq!(samples[0].question, "What is <c1,CAM_FRONT,8.5,9.0>?");
    assert_eq!(samples[1].options, ["Turn left.", "Stop."]);
    assert_eq!(samples[1].task.as_deref(), Some("behavior"));
    assert_eq!(samples[1].extra["tag"], json!([0]));
    assert_messages(
        &errors,
        &["at s1.f1.QA.planning[0]", "missing field `key_frames`", "at s0.f2"],
    );
}

#[test]
fn nuscenes_qa_finds_its_pictures_through_the_tables() {
    let folder = Folder::new();
    let question = |token| json!({"sample_token": token, "question": "How many buses?", "answer": 2, "template_type": "count", "num_hop": 0});
    let questions =
        json!({"info": {"split": "val"}, "questions": [question("ab"), question("zz")]});
    let path = folder.write("NuScenes_val_questions.json", questions.to_string());
    assert_eq!(ids(&read_clean(&path)), ["0", "1"]);
    assert_messages(&warnings(&path), &["the samples have no pictures"]);

    let data =
        |file, is_key| json!({"sample_token": "ab", "filename": file, "is_key_frame": is_key});
    let sensors = json!([
        data("samples/CAM_BACK/b.jpg", true),
        data("samples/CAM_FRONT/f.jpg", true),
        data("sweeps/CAM_FRONT/s.jpg", false),
        data("samples/LIDAR_TOP/l.bin", true),
    ]);
    folder.write("nu/v1.0-mini/sample_data.json", sensors.to_string());
    folder.write("nu/v1.0-mini/sample.json", r#"[{"token": "ab", "scene_token": "drive"}]"#);
    let (samples, errors) =
        read_with(&path, &options(|options| options.image_root = Some(folder.path("nu"))));
    let pictures = ["nu/samples/CAM_FRONT/f.jpg", "nu/samples/CAM_BACK/b.jpg"];
    assert_eq!(samples[0].images, pictures.map(|name| folder.picture(name)));
    assert_eq!(samples[0].answers, ["2"]);
    assert_eq!(samples[0].category.as_deref(), Some("count"));
    assert_eq!(samples[0].scene.as_deref(), Some("drive"));
    assert_messages(&errors, &["record 2: nuScenes' tables have no pictures of \"zz\""]);
}

#[test]
fn vqav2_is_joined_with_its_annotations() {
    let folder = Folder::new();
    let question = |id| json!({"question_id": id, "image_id": 9, "question": "Raining?"});
    let questions = json!({"questions": [question(90), question(91)]}).to_string();
    let path = folder.write("v2_OpenEnded_mscoco_val2014_questions.json", questions);
    assert_messages(&warnings(&path), &["v2_mscoco_val2014_annotations.json is not beside it"]);

    let answers = vec![json!({"answer_id": 1, "answer": "no"}); 10];
    let annotation =
        json!({"question_id": 90, "image_id": 9, "answer_type": "yes/no", "answers": answers});
    let annotations = json!({"annotations": [annotation]}).to_string();
    let annotations = folder.write("v2_mscoco_val2014_annotations.json", annotations);
    folder.write("val2014/COCO_val2014_000000000009.jpg", "");
    let (samples, errors) = read(&path);
    assert_eq!(ids(&samples), ["90"]);
    assert_eq!(samples[0].answers, ["no"; 10]);
    assert_eq!(samples[0].images, [folder.picture("val2014/COCO_val2014_000000000009.jpg")]);
    assert_messages(&errors, &["question 91 has no annotation"]);
    assert_messages(&read(&annotations).1, &["name the file of questions"]);
}

#[test]
fn an_internvl_meta_file_reads_the_files_that_it_lists() {
    let folder = Folder::new();
    let turns = json!([{"from": "human", "value": "Wet?"}, {"from": "gpt", "value": "Yes."}]);
    folder.write_lines("day.jsonl", [json!({"id": 0, "image": "a.jpg", "conversations": turns})]);
    let meta = json!({
        "night": {"root": "", "annotation": "night.jsonl"},
        "day": {"root": "pool", "annotation": "day.jsonl", "repeat_time": 1},
    });
    let (samples, errors) = read(&folder.write("meta.json", meta.to_string()));
    assert_eq!(ids(&samples), ["day/0"]);
    assert_eq!(samples[0].images, [folder.picture("pool/a.jpg")]);
    assert_messages(&errors, &["night.jsonl: "]);
}
