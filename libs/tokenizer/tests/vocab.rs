//! A vocabulary is lossless, deterministic, and readable by Python's `tokenizers`.
//! The text is sampled, with a fixed seed, from fragments that are edge cases for tokenisers.

use std::process::Command;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use torna_tokenizer::{BOS, EOS, MIN_SIZE, PAD, Side, UNK, Vocab, split_normalization_segments};
use unicode_normalization::UnicodeNormalization;

/// Non-NFC spellings in Devanagari, Bengali, Gurmukhi, Tamil, Tibetan, Burmese, Arabic, Hebrew,
/// Greek, Cyrillic, Han and Hangul.
const NON_NFC_SPELLINGS: [&str; 12] = [
    "\u{95B}",
    "\u{9DF}",
    "\u{A36}",
    "க\u{BC6}\u{BBE}",
    "\u{F43}",
    "င\u{103A}\u{1037}",
    "ب\u{651}\u{64E}",
    "ב\u{5BC}\u{5B8}",
    "\u{1F71}",
    "и\u{306}",
    "\u{F900}",
    "\u{1112}\u{1161}\u{11AB}",
];

fn generate_lines(seed: u64, count: usize) -> Vec<String> {
    let fragments: Vec<&str> =
        " | | |  |\t|▁|<s>|</s>|<unk>|<0x41>|casa|perro|d'o|é|e\u{301}|\u{301}|2024|3,5|¿|中文|🙂|\u{a0}|\"|\\"
            .split('|')
            .collect();
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut generate_line = || {
        let length = rng.random_range(0..12);
        (0..length).map(|_| *fragments.choose(&mut rng).unwrap()).collect()
    };
    (0..count).map(|_| generate_line()).collect()
}

fn generate_nfc_lines() -> Vec<String> {
    generate_lines(1, 500).iter().map(|line| line.nfc().collect()).collect()
}

fn train_vocab(size: usize) -> Vocab {
    Vocab::train(generate_nfc_lines(), size).unwrap()
}

#[test]
fn vocabulary_of_nfc_text_decodes_to_nfc() {
    let mut lines = generate_lines(2, 500);
    lines.push("never seen: Ḥuan, ψ, 한".into());
    for vocab in [train_vocab(MIN_SIZE), train_vocab(280), train_vocab(400)] {
        for (line, ids) in lines.iter().zip(vocab.encode_batch(&lines, Side::Source, |_| None)) {
            assert!(ids.iter().all(|&id| id > UNK), "{line:?}");
            assert_eq!(vocab.decode(&ids), line.nfc().collect::<String>());
        }
    }
}

#[test]
fn vocabulary_of_non_nfc_text_preserves_spelling() {
    let mut corpora = vec![generate_lines(1, 500)];
    for spelling in NON_NFC_SPELLINGS {
        let line = format!("{spelling} {}", spelling.nfc());
        corpora.push([generate_nfc_lines(), vec![line]].concat());
    }
    for lines in corpora {
        let vocab = Vocab::train(&lines, 400).unwrap();
        for line in lines {
            assert_eq!(vocab.decode(&vocab.encode(&line)), line);
        }
    }
}

#[test]
fn normalization_segments_are_normalized_independently() {
    let characters = ('\u{80}'..'\u{20000}').map(String::from);
    for line in
        generate_lines(4, 200).into_iter().chain([NON_NFC_SPELLINGS.concat()]).chain(characters)
    {
        let normalized: String = line.nfc().collect();
        let segments = split_normalization_segments(&line).map(|text| text.nfc().to_string());
        assert!(segments.eq(split_normalization_segments(&normalized)), "{line:?}");
    }
}

#[test]
fn size_is_the_total_and_frequent_words_are_one_piece() {
    let vocab = train_vocab(380);
    assert_eq!(vocab.len(), 380);
    let get_piece = |id: u32| vocab.get_pieces()[id as usize].as_str();
    assert_eq!([BOS, PAD, EOS, UNK].map(get_piece), ["<s>", "<pad>", "</s>", "<unk>"]);
    let pieces: Vec<_> = vocab.encode("casa perro").into_iter().map(get_piece).collect();
    assert_eq!(pieces, [" casa", " perro"]);
    assert_eq!(vocab.encode(""), [0; 0]);
    assert_eq!(Vocab::train(["a a"], 8000).unwrap().len(), 263);
    assert_eq!(Vocab::train([""], 8000).unwrap().len(), MIN_SIZE);
    assert!(Vocab::train(["a"], MIN_SIZE - 1).is_err());
}

#[test]
fn training_depends_on_neither_order_nor_stray_decomposed_accents() {
    let mut lines = generate_nfc_lines();
    lines.reverse();
    for line in lines.iter_mut().filter(|line| line.contains('é')).take(5) {
        *line = line.nfd().collect();
    }
    for size in [270, 400] {
        assert_eq!(train_vocab(size), Vocab::train(&lines, size).unwrap());
    }
    assert_ne!(train_vocab(270), train_vocab(400));
}

#[test]
fn any_ids_decode_to_one_line() {
    let vocab = train_vocab(300);
    let all_ids: Vec<u32> = (0..300).collect();
    assert!(!vocab.decode(&all_ids).contains(['\n', '\r', '\0']));
    assert_eq!(vocab.decode(&[BOS, 4 + 0x41, 4 + 0xC3, EOS]), "A\u{fffd}");
}

#[test]
fn tags_are_saved_and_are_never_matched_in_text() {
    let directory = tempfile::tempdir().unwrap();
    let tags = ["<bt>", "casa"].map(String::from);
    let tagged = train_vocab(300).add_tags(&tags[..1]).unwrap().add_tags(&tags).unwrap();
    tagged.save(&directory).unwrap();
    let loaded = Vocab::load(&directory).unwrap();
    assert_eq!(loaded, tagged);
    assert_eq!(tags.map(|tag| loaded.encode_tag(&tag)), [[300], [301]]);
    assert_eq!(loaded.encode("<bt> casa"), train_vocab(300).encode("<bt> casa"));
    assert_eq!(loaded.decode(&[300, 301]), "");
}

#[test]
#[ignore = "needs Python with tokenizers in TORNA_TEST_PYTHON"]
fn python_tokenizers_returns_the_same_ids() {
    let script = "import json, sys, tokenizers
t = tokenizers.Tokenizer.from_file('tokenizer.json')
t = t.compile() if hasattr(t, 'compile') else t  # from version 1
print(json.dumps([list(t.encode(line).ids) for line in json.loads(sys.argv[1])]))";
    for training_lines in [generate_nfc_lines(), generate_lines(1, 500)] {
        let directory = tempfile::tempdir().unwrap();
        let vocab = Vocab::train(training_lines, 400).unwrap().add_tags(&["<bt>".into()]).unwrap();
        vocab.save(&directory).unwrap();
        let mut lines = generate_lines(3, 200);
        let mut expected = vocab.encode_batch(&lines, Side::Source, |_| None);
        lines.push("<bt> casa".into());
        expected.push([vocab.encode_tag("<bt>"), vocab.encode("casa")].concat());
        let output = Command::new(std::env::var("TORNA_TEST_PYTHON").expect("TORNA_TEST_PYTHON"))
            .args(["-c", script, &serde_json::to_string(&lines).unwrap()])
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(serde_json::from_slice::<Vec<Vec<u32>>>(&output.stdout).unwrap(), expected);
    }
}
