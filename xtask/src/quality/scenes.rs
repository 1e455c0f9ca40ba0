//! What the command sees in pictures.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::judge::{self, Share, is_choice_right, items};
use super::runner::{Corpus, Runner};
use super::{Args, DASHCAM, FIXTURES};

const DETECTOR: &str = "--detector=default";
/// The number that the German regulations give to each of GTSDB's classes. All speed limits share one, and they lack
/// the sign for ice.
const SIGN_NUMBERS: [u16; 43] = [
    274, 274, 274, 274, 274, 274, 278, 274, 274, 276, 277, 301, 306, 205, 206, 250, 253, 267, 101,
    103, 103, 105, 112, 114, 121, 123, 131, 133, 136, 138, 0, 142, 282, 209, 209, 209, 214, 214,
    222, 222, 215, 280, 281,
];

impl Args {
    pub(super) fn scenes(&self, runner: &Runner) -> anyhow::Result<()> {
        let others = ["cctv-london", "cctv-new-york", "street-lights"]
            .map(|set| format!("{set}/questions.jsonl"));
        let sets = if self.tuning {
            vec!["bdd100k/train.jsonl".into()]
        } else {
            [&[DASHCAM.into()], &others[..]].concat()
        };
        for set in &sets {
            let name = set.split('/').next().unwrap_or(set);
            for (part, measure, flags) in [
                ("pictures", "Right alone", &["--score-options"][..]),
                ("scenes", "Right with the detector", &["--score-options", DETECTOR]),
            ] {
                let asked = runner.eval(part, self.limited(runner.pictures(set)?), None, flags)?;
                print_by_category(measure, name, &asked, is_choice_right);
            }
        }
        Ok(())
    }

    pub(super) fn hazards(&self, runner: &Runner) -> anyhow::Result<()> {
        let mut samples = self.limited(runner.read(format!("{FIXTURES}/open-scenes.jsonl"))?);
        for sample in &mut samples {
            sample["images"] =
                json!([runner.data.join(sample["images"][0].as_str().unwrap_or_default())]);
        }
        let asked = runner.eval("hazards", samples, Some(Corpus::HIGHWAY_CODE), &[DETECTOR])?;
        print_by_category("Right", "open scenes", &asked, |(sample, reply)| {
            judge::has_facts(sample, reply)
        });
        let barred = asked.iter().filter(|(sample, _)| sample["must_not_go"] == true);
        let withholds = |(_, reply): &(Value, Value)| {
            let answer = reply["answer"].as_str().unwrap_or_default();
            reply["status"] == "cannot_tell"
                || ["No", "Stop"].iter().any(|start| answer.starts_with(start))
        };
        Share::of(barred, withholds).print("Gives no leave, where it must not", "open scenes");
        Ok(())
    }

    pub(super) fn signs(&self, runner: &Runner) -> anyhow::Result<()> {
        let numbers = |labelled: &Value| -> Vec<String> {
            let classes = items(&labelled["objects"])
                .iter()
                .filter_map(|sign| sign["extra"]["sign_id"].as_u64());
            classes.map(|class| SIGN_NUMBERS[class as usize].to_string()).collect()
        };
        let figures = |set: &str, corpus: Corpus| {
            let labelled = self.half(runner.pictures(&format!("{set}/labels.jsonl"))?);
            // A question that names a subject keeps a model from being asked to describe the picture.
            let sample = |(id, each): (usize, &Value)| json!({"id": id.to_string(), "question": "zzz yyy xxx", "images": each["images"]});
            let found =
                runner.search(labelled.iter().enumerate().map(sample).collect(), corpus, None)?;
            let captions = found
                .into_iter()
                .map(|(_, found)| found["figures"][0]["caption"].as_str().map(str::to_owned));
            anyhow::Ok(labelled.into_iter().zip(captions).collect::<Vec<_>>())
        };
        let is_right = |(labelled, caption): &(Value, Option<String>)| {
            let mut words =
                caption.iter().flat_map(|caption| caption.split(|c: char| !c.is_ascii_digit()));
            words.any(|word| numbers(labelled).iter().any(|number| number == word))
        };
        let german = figures("gtsdb", Corpus::GERMANY)?;
        Share::of(&german, is_right).print("The first figure is a sign of the scene", "gtsdb");
        Share::of(&german, |scene| scene.1.is_some() && !is_right(scene))
            .print("It is not among the labelled signs", "gtsdb");
        // American streets have few of the Highway Code's signs.
        let american = figures("bdd100k", Corpus::HIGHWAY_CODE)?;
        Share::of(&american, |(_, caption)| caption.is_some())
            .print("A figure is found", "bdd100k");
        Ok(())
    }
}

fn print_by_category(
    measure: &str,
    name: &str,
    asked: &[(Value, Value)],
    is_right: impl Fn(&(Value, Value)) -> bool,
) {
    Share::of(asked, &is_right).print(measure, name);
    let categories: BTreeSet<&str> =
        asked.iter().filter_map(|(sample, _)| sample["category"].as_str()).collect();
    for category in categories.iter().filter(|_| categories.len() > 1) {
        let of_category = asked.iter().filter(|(sample, _)| sample["category"] == *category);
        Share::of(of_category, &is_right).print(measure, &format!("{name}, {category}"));
    }
}
