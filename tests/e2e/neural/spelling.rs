//! Spaces, invisible characters and spellings, in a model's input and output.

use itertools::Itertools;

use super::{copy_model, create_project, read_nbest};

const TEXT: &str = "text: {kind: read, text: text.txt}";
const OUTPUT: &str =
    "output: {kind: translate, model: model, input: text, beam: 2, precision: fp32}";

#[test]
fn unseen_spaces_and_invisible_characters_translate_as_plain_text() {
    let project = create_project(&[
        TEXT,
        OUTPUT,
        "channel: {kind: train, input: pairs, reverse: true, <<: *training}",
        "rescored: {kind: rescore, input: output, source: text, channel: channel, precision: fp32}",
        "copy: {kind: file, path: copy}",
        "no_metadata: {kind: translate, model: copy, input: text, beam: 2, precision: fp32}",
    ]);
    let separators = [
        " ",
        "\u{a0}",
        "\t",
        "\u{202f}",
        "\u{2009}",
        "\u{3000}",
        "\u{2028}",
        "\u{85}",
        "\u{1f}",
        " \u{200b}",
        "\u{ad} ",
        "\u{200e} \u{2060}",
        "\u{feff} ",
        "\u{fe0f}\u{7}\u{a0}",
    ];
    let lines = separators.map(|separator| "la fena lembo la pela.".replace(' ', separator));
    project.write("text.txt", lines.join("\n")).run(&["rescored"]);
    copy_model(&project, "model", "copy");
    std::fs::remove_file(project.path("copy/torna-metadata.json")).unwrap();
    project.run(&["no_metadata"]);
    for reference in ["rescored", "no_metadata.nbest"] {
        assert!(read_nbest(&project, reference).iter().all_equal(), "{reference}");
    }
}

#[test]
fn space_is_kept_only_if_the_source_side_had_it() {
    let project = create_project(&[TEXT, OUTPUT]);
    project.write("sample/train.src", "a\u{a0}b\nc d\n".repeat(10));
    project.write("sample/train.tgt", "x\u{202f}y\nz\n".repeat(10));
    project.edit("steps: 40", "steps: 150");
    project.write("text.txt", "a b\na\u{202f}b\n a  b \na\u{a0}b\n").run(&["output"]);
    let entries = read_nbest(&project, "output.nbest");
    assert!(entries[..3].iter().all_equal());
    assert_ne!(entries[0], entries[3]);
    assert_eq!(entries[3].hypotheses[0].text, "x\u{202f}y");
}

#[test]
fn model_writes_its_training_spelling_and_reads_any_equivalent() {
    let project = create_project(&[TEXT, OUTPUT]);
    // Hindi in both of its spellings, then Bengali, Arabic and Vietnamese in spellings that NFC changes.
    let text = "\u{95B}रा\nज\u{93C}रूर\nহ\u{9DF}\nرب\u{651}\u{64E}\nvie\u{323}\u{302}t\n";
    for side in ["src", "tgt"] {
        project.write(&format!("sample/train.{side}"), text.repeat(10));
    }
    let nfc_text = "হয\u{9BC}\nرب\u{64E}\u{651}\nvi\u{1EC7}t\n";
    project
        .write("text.txt", [text, nfc_text].concat())
        .edit("steps: 40", "steps: 100")
        .run(&["output"]);
    assert!(project.read_result("output").starts_with(text), "{}", project.read_result("output"));
    let entries = read_nbest(&project, "output.nbest");
    assert_eq!(entries[2..5], entries[5..]);
}

#[test]
#[ignore = "needs the corpora in TORNA_TEST_DATA and Python with tokenizers in TORNA_TEST_PYTHON"]
fn hindi_reference_round_trips_through_its_vocabulary_on_real_data() {
    let reference =
        crate::project::get_required_path("TORNA_TEST_DATA").join("scripts/ntrex.hin.gz");
    let project = create_project(&[TEXT, "hindi: {kind: vocab, inputs: text, size: 2000}"]);
    project.edit("text.txt", reference.to_str().unwrap()).run(&["hindi"]);
    let script = "import sys, tokenizers
t = tokenizers.Tokenizer.from_file(sys.argv[1] + '/tokenizer.json')
t = t.compile() if hasattr(t, 'compile') else t  # from version 1
lines = open(sys.argv[2], encoding='utf-8').read().split('\\n')[:-1]
print(sum(t.decode(t.encode(line).ids) == line for line in lines), len(lines))";
    let output = std::process::Command::new(crate::project::get_required_path("TORNA_TEST_PYTHON"))
        .args(["-c", script])
        .args(["hindi", "text"].map(|stage| project.get_result_path(stage)))
        .current_dir(project.path(""))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "1997 1997\n", "{output:?}");
}
