use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::*;

const CLEAN: &str = "id,image,question,A,B,C,answer\n\
    q1,pics/a.jpg,\"Straße frei, oder?\",Yes,No,None,C\n\
    q2,,\"Which\napply?\",Wet,NA,null,\"A,C\"\n";

#[test]
fn an_option_that_reads_none_is_an_option() {
    let folder = Folder::new();
    let samples = read_clean(&folder.write("a.csv", CLEAN));
    assert_eq!(samples[0].options, ["Yes", "No", "None"]);
    assert_eq!(samples[0].images, [folder.picture("pics/a.jpg")]);
    assert_eq!(samples[1].options, ["Wet", "NA", "null"]);
    assert_eq!(samples[1].answers, ["A", "C"]);
    assert!(samples[1].images.is_empty());
}

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    let folder = Folder::new();
    let expected = read_clean(&folder.write("clean.csv", CLEAN));
    let with_separator = |separator: &str| {
        CLEAN.replace(',', separator).replace(&format!("frei{separator}"), "frei,")
    };
    let (headings, rows) = CLEAN.split_once('\n').unwrap();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        with_separator(";"),
        with_separator("\t"),
        format!("sep=;\n{}", with_separator(";")),
        format!("Questions\nExported, at last\n\n{CLEAN}"),
        format!("{headings}\n\n,,,,,,\n  \n{rows},,,,,,\n\n"),
        CLEAN.replace("q2", &format!("{headings}\nq2")),
        format!("ID,Picture, Question ,Option A,option_b,Option C,Correct Answer\n{rows}"),
        CLEAN.replace("A,C\"", "a, c\"").replace("None,C", "None,none"),
        CLEAN.replace("pics/", "pics\\"),
        CLEAN.replace(",Yes", ", \"Yes\""),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let read = read(&folder.write("saved.csv", &bytes));
        assert_eq!(read, (expected.clone(), vec![]), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_bad_row_is_named_by_the_line_that_an_editor_shows() {
    let folder = Folder::new();
    let text = b"Title\r\nquestion,A,B,answer\r\n\"Two\r\nlines?\",x,y,A\r\n\r\nStop, or go?,x,y,\r\n\
        Short?,x,A\r\nStra\xDFe?,x,y,A\r\n,x,y,A\r\nGood?,x,y,B\r\nOpen?,x,y,\"A\r\nLost?,x,y,A\r\n";
    let (samples, errors) = read(&folder.write("a.csv", text));
    assert_eq!(ids(&samples), ["1", "6"]);
    let expected = [
        "a.csv, line 6: the row has 5 cells under 4 headings",
        "line 7: the row has 3 cells",
        "line 8: the text is not UTF-8",
        "line 9: the question is empty",
        "line 11: a quote is never closed",
    ];
    assert_messages(&errors, &expected);
}

#[test]
fn other_headings_need_a_mapping() {
    let folder = Folder::new();
    let path = folder.write("a.csv", "Frage;Eins;Zwei;Lösung;Quelle\nHalten?;Ja;Nein;2;StVO\n");
    assert_messages(&read(&path).1, &["(found \"Frage\", \"Eins\", \"Zwei\", \"Lösung\""]);

    let mut options = mapping(&[
        (Field::Question, "frage"),
        (Field::Options, "Eins"),
        (Field::Options, "Zwei"),
        (Field::Answers, "Lösung"),
    ]);
    assert_messages(&read_with(&path, &options).1, &["--first-option"]);
    options.first_option = Some(1);
    let sample = &read_clean_with(&path, &options)[0];
    assert_eq!(sample.options[sample.right_options()[0]], "Nein");
    assert_eq!(sample.extra["Quelle"], "StVO");

    options.columns.push((Field::Scene, "Ort".to_owned()));
    assert_messages(&read_with(&path, &options).1, &["line 1: --column names \"Ort\""]);
}

#[test]
fn a_repeated_heading_is_refused() {
    let folder = Folder::new();
    let (_, errors) = read(&folder.write("a.csv", "question,answer,Answer\nGo?,Yes,No\n"));
    assert_messages(&errors, &["two columns are headed \"Answer\""]);
}

#[test]
fn vlmevalkit_rows_share_list_and_link_pictures() {
    let folder = Folder::new();
    let [red, green] = ["red", "green"].map(|colour| BASE64_STANDARD.encode(png(colour)));
    let rows = [
        "index\timage\timage_path\tquestion\thint\tA\tB\tC\tanswer\tl2-category".to_owned(),
        "1\t3\t\tAhead?\t\tYes\tNone\t\tB\tlights".to_owned(),
        format!("2\t{red}\t\tOwn?\tDusk.\tYes\t\tNo\tC\t"),
        format!("3\t['{red}', '{green}']\t\tBoth?\t\t\t\t\tYes\t"),
        "4\t2\t\tBehind?\t\tYes\tNo\t\tA\t".to_owned(),
        "5\t\tc.jpg\tLinked?\t\tYes\tNo\t\tA\t".to_owned(),
        "6\t99\t\tNowhere?\t\tYes\tNo\t\tA\t".to_owned(),
        format!("7\t{red}*\t\tDamaged?\t\tYes\tNo\t\tA\t"),
    ];
    let (samples, errors) = read(&folder.write("a.tsv", rows.join("\n")));
    let pictures: Vec<_> = samples.iter().map(|sample| sample.images.clone()).collect();
    let (one, both) = (vec![embedded("red")], vec![embedded("red"), embedded("green")]);
    assert_eq!(pictures, [both.clone(), one.clone(), both, one, vec![folder.picture("c.jpg")]]);
    assert_eq!(samples[0].options, ["Yes", "None"]);
    assert_eq!(samples[0].extra["l2-category"], "lights");
    assert_eq!(samples[1].options[samples[1].right_options()[0]], "No");
    assert_eq!(samples[1].hint.as_deref(), Some("Dusk."));
    assert_messages(
        &errors,
        &["line 7: no row with the index \"99\"", "line 8: the picture's base64"],
    );
}
