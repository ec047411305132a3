//! Scoring in scripts without spaces between words: `tokenize: auto`, TER, MeCab, and sacreBLEU's flags for them.
//! The sentences in this file are model-written.

use std::fs::File;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};
use torna_text::Reader;

use super::comparing::{assert_near, read_rows};
use super::scoring::run_score;
use crate::project::{Project, RunningProcess, get_required_path};

const CHINESE: &str =
    "今天的天气非常好，我们一起去公园散步吧。\n他昨天在图书馆借了三本关于历史的书。\n";
const JAPANESE: &str = "今日は天気がとても良いので、公園を散歩しましょう。\n彼は昨日、図書館で歴史の本を３冊借りた。\n";
const THAI: &str = "วันนี้อากาศดีมากเราไปเดินเล่นที่สวนกันเถอะ\nเมื่อวานเขายืมหนังสือสามเล่มจากห้องสมุด\n";
const KOREAN: &str = "오늘은 날씨가 아주 좋으니 공원에 산책하러 갑시다.\n그는 어제 도서관에서 역사 책을 세 권 빌렸다.\n";
const ENGLISH: &str =
    "The weather is fine today, so let us walk in the park.\nHe borrowed three books yesterday.\n";

/// A project whose `output.txt` is `reference` without the last three characters of each line.
fn create_project(reference: &str) -> Project {
    let project = Project::new();
    write_texts(&project, reference);
    project
}

fn write_texts(project: &Project, reference: &str) {
    let truncate = |line: &str| line.chars().dropping_back(3).collect::<String>() + "\n";
    project
        .write("reference.txt", reference)
        .write("output.txt", reference.lines().map(truncate).collect::<String>());
}

fn score_as_json(project: &Project, arguments: &str) -> Value {
    serde_json::from_str(&run_score(project, arguments).assert_exit_code(0).stdout).unwrap()
}

#[test]
fn auto_chooses_the_tokenization_from_the_references_script() {
    const SPACED: [&str; 3] = ["13a", "tercom", "no"];
    const HAN: [&str; 3] = ["zh", "tercom", "yes"];
    const KANA: [&str; 3] = ["char", "tercom", "yes"];
    const UNSPACED: [&str; 3] = ["char", "char", "no"];
    let cases = [
        (ENGLISH, SPACED),
        (KOREAN, SPACED),
        ("आज मौसम बहुत अच्छा है।\n", SPACED),
        ("ዛሬ አየሩ ጥሩ ነው፡፡\n", SPACED),
        ("The city of Beijing (北京) is called กรุงปักกิ่ง in Thai.\n", SPACED),
        ("12 34 56\n\n", SPACED),
        (CHINESE, HAN),
        ("請在 GitHub Actions 中設定 API token 和 SSH key\n", HAN),
        (&format!("{CHINESE}电影《となりのトトロ》\n"), HAN),
        (&format!("{CHINESE}{ENGLISH}"), HAN),
        (JAPANESE, KANA),
        ("東京都知事選挙の投票結果\n国際連合安全保障理事会が緊急会合開催\n設定\n", KANA),
        ("コンピューター\n", KANA),
        (THAI, UNSPACED),
        ("เปิดไฟล์ PDF ด้วย Adobe Reader\n", UNSPACED),
        ("ថ្ងៃនេះអាកាសធាតុល្អណាស់\n", UNSPACED),
        ("ມື້ນີ້ອາກາດດີຫຼາຍ\n", UNSPACED),
        ("ဒီနေ့ ရာသီဥတု အရမ်းကောင်းတယ်\n", UNSPACED),
        ("དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག\n", UNSPACED),
        ("ዛሬ፡አየሩ፡በጣም፡ጥሩ፡ነው።\n", UNSPACED),
        ("ꆈꌠꉙꁱꂷ\n", UNSPACED),
    ];
    let project = Project::new();
    for (reference, expected) in cases {
        write_texts(&project, reference);
        // The translation's script has no effect.
        project.write("output.txt", "中文 text\n".repeat(reference.lines().count()));
        let scores = score_as_json(&project, "reference.txt -m bleu ter");
        assert_eq!(
            [&scores[0]["tok"], &scores[1]["tok"], &scores[1]["asian"]],
            expected,
            "{reference}"
        );
    }
}

#[test]
fn each_test_set_of_a_table_has_its_own_tokenization_and_word_counts() {
    let project = Project::with_spec(
        r#"
grid:
  lang: [en, zh, th]
stages:
  reference: {kind: read, text: "${lang}.txt"}
  output: {kind: read, text: "${lang}.out"}
  scores: {kind: score, input: output, reference: reference}
  table: {kind: compare, systems: output@lang=*, reference: reference@lang=*, length_groups: [4]}
  copying: {kind: analyze, systems: output@lang=*, source: reference@lang=*, reference: reference@lang=*}
"#,
    );
    for (language, reference) in [("en", ENGLISH), ("zh", CHINESE), ("th", THAI)] {
        write_texts(&project, reference);
        project
            .write(&format!("{language}.txt"), reference)
            .write(&format!("{language}.out"), project.read("output.txt"));
    }
    let run = project.run(&[]);
    let (rows, findings) = (read_rows(&project, "table"), read_rows(&project, "copying"));
    for (index, language, tokenization, reference) in
        [(1, "zh", "|tok:zh|", CHINESE), (2, "th", "|tok:char|", THAI)]
    {
        // Every n-gram matches, so only the six missing characters cost anything.
        let length = (reference.chars().count() - 2) as f64;
        let (bleu, ter) = (100.0 * (1.0 - length / (length - 6.0)).exp(), 600.0 / length);
        let (estimates, metrics) =
            (&rows[index]["scores"], &run.stage(&format!("scores@lang={language}"))["metrics"]);
        for (metric, estimate, expected) in
            [("bleu", &estimates[0], bleu), ("ter", &estimates[2], ter)]
        {
            assert_near(&metrics[metric], expected, 1e-9);
            assert_near(&estimate["score"], expected, 1e-9);
        }
        assert!(estimates[0]["signature"].as_str().unwrap().contains(tokenization));
        assert_eq!(rows[index]["lines_by_length"], json!([0, 2]));
        assert!(findings[index]["output"]["jaccard"]["mean"].as_f64().unwrap() > 0.5);
    }
    assert!(rows[0]["scores"][0]["signature"].as_str().unwrap().contains("|tok:13a|"));
}

#[test]
fn settings_that_count_clauses_as_words_get_a_warning() {
    let project = create_project(CHINESE);
    for (arguments, metric) in
        [("-tok 13a", "BLEU"), ("-l en-zh -m ter", "TER"), ("-m chrf++", "chrF++")]
    {
        let warning = format!("so {metric} counts whole clauses as words");
        run_score(&project, &format!("reference.txt {arguments}"))
            .assert_exit_code(0)
            .assert_stderr_contains(&[&warning]);
    }
    for arguments in ["reference.txt -m bleu chrf ter", "reference.txt -tok 13a -q"] {
        assert_eq!(run_score(&project, arguments).assert_exit_code(0).stderr, "");
    }
}

const MECAB_SPEC: &str = "
stages:
  output: {kind: read, text: output.txt}
  reference: {kind: read, text: reference.txt}
  scores: {kind: score, input: output, reference: reference, tokenize: ja-mecab}
";

#[test]
fn a_missing_mecab_is_reported_before_any_work() {
    let mut project = create_project(JAPANESE);
    project.env("TORNA_PYTHON", "./no-python");
    project.write(crate::project::SPEC, MECAB_SPEC);
    project
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["pip install 'sacrebleu[ja]'"]);
    run_score(&project, "reference.txt -l en-ko")
        .assert_exit_code(1)
        .assert_stderr_contains(&["pip install 'sacrebleu[ko]'"]);
    run_score(&project, "reference.txt -l en-ko -m chrf").assert_exit_code(0);
}

/// Checks that `torna score` and sacreBLEU print the same scores and signatures for `arguments`.
#[track_caller]
fn assert_agrees_with_sacrebleu(project: &mut Project, arguments: &str) {
    let python = get_required_path("TORNA_TEST_PYTHON");
    project.env("TORNA_PYTHON", python.to_str().unwrap());
    let arguments = format!("{arguments} -w 6 -f text");
    let mut command = Command::new(python);
    command.args(["-m", "sacrebleu"]).args(arguments.split(' ')).current_dir(project.path(""));
    command.stdin(File::open(project.path("output.txt")).unwrap());
    let [expected, actual] = [RunningProcess::new(command).wait(), run_score(project, &arguments)]
        .map(|process| {
            let stdout = process.assert_exit_code(0).stdout;
            let remove_version = |line: &str| {
                let (signature, score) = line.trim().split_once(" = ").unwrap();
                format!("{} = {score}", signature.rsplit_once('|').unwrap().0)
            };
            stdout.lines().map(remove_version).collect_vec()
        });
    assert!(!expected.is_empty());
    assert_eq!(actual, expected, "{arguments}");
}

#[test]
#[ignore = "needs sacrebleu[ja,ko] in TORNA_TEST_PYTHON"]
fn language_flags_agree_with_sacrebleu() {
    let edge_cases = "\n  ＡＢＣ　Mixed CASE\ttext, 3.5%\u{2028}ｶﾀｶﾅ 🙂 \n";
    for (reference, arguments) in [
        (CHINESE, "-l en-zh -m bleu chrf ter -sh"),
        (CHINESE, "-m ter --ter-asian-support --ter-normalized"),
        (CHINESE, "-m ter --ter-asian-support"),
        (JAPANESE, "-l en-ja -m bleu chrf"),
        (JAPANESE, "-tok ja-mecab -lc -sl"),
        (KOREAN, "-l en-ko"),
        (ENGLISH, "-l de-en -m chrf --chrf-eps-smoothing"),
    ] {
        let mut project = create_project(&format!("{reference}{edge_cases}"));
        assert_agrees_with_sacrebleu(
            &mut project,
            &format!("reference.txt -i output.txt {arguments}"),
        );
    }
    let mut project = create_project(ENGLISH);
    project.write(
        "both.tsv",
        "The weather is good\tso let us walk\nHe borrowed\tthree books\tyesterday\n",
    );
    assert_agrees_with_sacrebleu(&mut project, "both.tsv -nr 2 -m bleu chrf ter");
}

#[test]
#[ignore = "needs sacrebleu[ja] in TORNA_TEST_PYTHON"]
fn mecabs_dictionary_is_in_the_key() {
    let mut project = create_project(JAPANESE);
    let python = get_required_path("TORNA_TEST_PYTHON");
    // A package of the same name, earlier on Python's path, stands for an upgrade of the dictionary.
    let script = "import ipadic, shutil, sys; shutil.copytree(ipadic.__path__[0], sys.argv[1])";
    assert!(
        Command::new(&python)
            .args(["-c", script])
            .arg(project.path("packages/ipadic"))
            .status()
            .unwrap()
            .success()
    );
    project.env("TORNA_PYTHON", python.to_str().unwrap());
    project.write(crate::project::SPEC, MECAB_SPEC).run(&[]);
    assert!(project.read_result("scores").contains("|tok:ja-mecab-0.996-IPA|"));
    project.env("PYTHONPATH", project.path("packages").to_str().unwrap());
    assert!(project.run(&[]).list_executed_ids().is_empty());
    project.write("packages/ipadic/dicdir/version", "2");
    assert_eq!(project.run(&[]).list_executed_ids(), ["scores"]);
}

#[test]
#[ignore = "needs sacrebleu[ja] in TORNA_TEST_PYTHON, and TORNA_TEST_DATA"]
fn unspaced_scripts_score_as_in_sacrebleu_on_real_data() {
    let directory = get_required_path("TORNA_TEST_DATA").join("scripts");
    let cases = [
        ("zho-CN", "zh"),
        ("jpn", "char"),
        ("tha", "char"),
        ("khm", "char"),
        ("hin", "13a"),
        ("fin", "13a"),
    ];
    for (language, tokenization) in cases {
        let lines = Reader::open(directory.join(format!("ntrex.{language}.gz"))).unwrap().lines();
        let mut project = create_project(&lines.map(Result::unwrap).join("\n"));
        let remove_middle = |line: &str| {
            let mut characters = line.chars().collect_vec();
            let middle = characters.len() / 2;
            characters.drain(middle..characters.len().min(middle + 3));
            String::from_iter(characters)
        };
        project.write(
            "output.txt",
            project.read("reference.txt").lines().map(remove_middle).join("\n"),
        );
        let scores = score_as_json(&project, "reference.txt -i output.txt -m bleu ter");
        assert_eq!(scores[0]["tok"], tokenization);
        assert!(scores[1]["score"].as_f64().unwrap() < 20.0, "{language}: {}", scores[1]);
        match language {
            "zho-CN" => assert_eq!(scores[0]["score"], 88.4),
            "jpn" => {
                assert_agrees_with_sacrebleu(&mut project, "reference.txt -i output.txt -l en-ja")
            }
            _ => {}
        }
    }
}
