//! `read` of TMX translation memories: languages, inline codes and encodings.

use super::{assert_reads_pairs, assert_run_fails, create_read_project, encode_utf16_with_bom};

const MEMORY: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="es"/><body>
<tu><prop type="x">no text</prop>
  <tuv xml:lang="an"><seg>ola &amp; <hi>adiós</hi></seg></tuv>
  <tuv xml:lang="ES-es"><seg><bpt i="1">&lt;b></bpt>hola<ept i="1">&lt;/b></ept> y
     adi&#243;s</seg></tuv></tu>
<tu><tuv xml:lang="es-ES"><seg>solo</seg></tuv></tu>
<tu><tuv lang="es-ES"><seg><![CDATA[a < b]]></seg></tuv><tuv lang="an"><seg/></tuv></tu>
</body></tmx>
"#;

#[test]
fn a_translation_memory_gives_its_text_without_codes() {
    let project = create_read_project("tmx: memory.tmx");
    assert_reads_pairs(
        project.write("memory.tmx", encode_utf16_with_bom(MEMORY)),
        "hola y adiós\na < b\n",
        "ola & adiós\n\n",
    );
    assert_eq!(project.run(&[]).stage("raw")["metrics"]["dropped_incomplete"], 1);
}

#[test]
fn a_translation_memory_is_never_guessed_at() {
    let project = create_read_project("tmx: memory.tmx");
    project.write("memory.tmx", &MEMORY[..MEMORY.find("</body>").unwrap()]);
    assert_run_fails(&project, &["memory.tmx, line 9", "truncated"]);

    let third = r#"<tuv xml:lang="ca"><seg>sol</seg></tuv><tuv xml:lang="es-ES"><seg>solo"#;
    project.write("memory.tmx", MEMORY.replace(r#"<tuv xml:lang="es-ES"><seg>solo"#, third));
    assert_run_fails(&project, &["line 8", "more than two languages"]);
    assert_reads_pairs(
        project.edit("memory.tmx", "memory.tmx, languages: [ca, es]"),
        "sol\n",
        "solo\n",
    );
    project
        .edit("[ca,", "[fr,")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["no unit has both languages"]);
}

/// A TMX file whose units are written as `CODE=SEGMENT|CODE=SEGMENT`.
fn build_tmx(source_language: &str, units: &[&str]) -> String {
    let format_variant = |variant: &str| {
        let (code, segment) = variant.split_once('=').unwrap();
        format!("<tuv xml:lang=\"{code}\"><seg>{segment}</seg></tuv>")
    };
    let format_unit = |unit: &&str| {
        format!("<tu>{}</tu>\n", unit.split('|').map(format_variant).collect::<String>())
    };
    let body: String = units.iter().map(format_unit).collect();
    format!(
        "<tmx version=\"1.4\"><header srclang=\"{source_language}\"/><body>\n{body}</body></tmx>\n"
    )
}

#[test]
fn files_in_opposite_directions_give_one_language_a_side() {
    let project = create_read_project("tmx: '*.tmx'");
    project.write("a.tmx", build_tmx("es", &["es=uno|en=one"]));
    project.write("b.tmx", build_tmx("en-US", &["en-US=two|es-ES=dos"]));
    assert_reads_pairs(&project, "uno\ndos\n", "one\ntwo\n");
    project.write("c.tmx", build_tmx("fr", &["fr=trois|en=three"]));
    assert_run_fails(&project, &["c.tmx, line 2", "fr, en", "`languages"]);
}

#[test]
fn spellings_of_one_variety_share_a_side() {
    for fields in ["tmx: a.tmx", "tmx: a.tmx, languages: [es, zh]"] {
        let units =
            ["es-ES=uno|zh-CN=一", "es=dos|zh-Hans=二", "ES_es=tres|zh=三", "spa=seis|zho=六"];
        let project = create_read_project(fields);
        project.write("a.tmx", build_tmx("es", &units));
        assert_reads_pairs(&project, "uno\ndos\ntres\nseis\n", "一\n二\n三\n六\n");
    }
}

#[test]
fn different_scripts_and_regions_are_mixed_only_on_request() {
    for (language, first, second) in [
        ("zh", "zh-CN", "zh-TW"),
        ("zh", "zh", "zh-Hant"),
        ("sr", "sr-Cyrl", "sr-Latn"),
        ("pt", "pt-BR", "pt-PT"),
    ] {
        let project = create_read_project(&format!("tmx: a.tmx, languages: [en, {language}]"));
        let units = [&*format!("en=a|{first}=x"), &format!("en=b|{second}=y")];
        project.write("a.tmx", build_tmx("en", &units));
        assert_run_fails(&project, &["a.tmx, line 3", &format!("{first}, {second}")]);
        project.edit(&format!("{language}]"), &format!("{language}-*]"));
        assert_reads_pairs(&project, "a\nb\n", "x\ny\n");
        assert_reads_pairs(project.edit(&format!("{language}-*"), second), "b\n", "y\n");
        assert_run_fails(
            project.edit(&format!(", languages: [en, {second}]"), ""),
            &[first, second],
        );
    }
    let project = create_read_project("tmx: a.tmx, languages: [en, zh]");
    project.write("a.tmx", build_tmx("en", &["en=a|zh-CN=x|zh-TW=y"]));
    assert_run_fails(&project, &["zh-CN, zh-TW"]);
    assert_reads_pairs(project.edit("en, zh", "zh-TW, zh-CN"), "y\n", "x\n");
}

#[test]
fn an_inline_code_leaves_a_space_only_between_words() {
    let cases = [
        ("uno<ph>&lt;br/&gt;</ph>dos", "uno dos"),
        ("uno. <ph>&lt;BR&gt;</ph> Dos", "uno. Dos"),
        ("<ph>&lt;br&gt;</ph>uno<ph type=\"lb\"/>dos<ph>\\n</ph>", "uno dos"),
        ("uno<ph>\\tab </ph>dos<ph>&amp;nbsp;</ph>tres", "uno dos tres"),
        ("<bpt i=\"1\">&lt;li></bpt>uno<ept i=\"1\">&lt;/li></ept>dos", "uno dos"),
        ("uno<ph x=\"1\"/>dos<ph>{1}</ph>tres<ph>&lt;img src='a'/></ph>seis", "uno dos tres seis"),
        ("(<ph>%s</ph>) uno<ph>%d</ph>.", "() uno."),
        ("<bpt i=\"1\">&lt;b></bpt>A<ept i=\"1\">&lt;/b></ept>rchivo", "Archivo"),
        ("pa<ph>&lt;wbr/></ph>la<ph>&amp;shy;</ph>b<ph>&lt;i></ph>r<hi>a</hi>", "palabra"),
        ("打开<ph>{1}</ph>文件", "打开文件"),
        ("เปิด<ph>{1}</ph>แฟ้ม", "เปิดแฟ้ม"),
        ("नई<ph>{1}</ph>फ़ाइल", "नई फ़ाइल"),
    ];
    let units = cases.map(|(segment, _)| format!("es={segment}|en=x"));
    let project = create_read_project("tmx: a.tmx");
    project.write("a.tmx", build_tmx("es", &units.each_ref().map(String::as_str))).run(&[]);
    let expected = cases.map(|(_, text)| text);
    assert_eq!(project.read_result("raw.source").lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_file_is_decoded_as_it_declares() {
    let declare = |label: &str, text: &str| {
        let tmx = build_tmx("es", &[&format!("es={text}|en=x")]);
        format!("<?xml version='1.0' encoding='{label}'?>\n{tmx}")
    };
    let project = create_read_project("tmx: a.tmx");
    for (label, text) in [("ISO-8859-1", "año"), ("windows-1251", "год"), ("Shift_JIS", "今年")]
    {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        project.write("a.tmx", encoding.encode(&declare(label, text)).0);
        assert_reads_pairs(&project, &format!("{text}\n"), "x\n");
    }
    let utf16 = declare("UTF-16", "año");
    for saved in [&encode_utf16_with_bom(&utf16)[2..], utf16.as_bytes()] {
        assert_reads_pairs(project.write("a.tmx", saved), "año\n", "x\n");
    }
    assert_run_fails(project.write("a.tmx", declare("klingon", "a")), &["`klingon` is unknown"]);
    assert_run_fails(project.write("a.tmx", declare("ISO-8859-1", "año")), &["valid UTF-8"]);
    assert_reads_pairs(project.edit("a.tmx", "a.tmx, encoding: utf-8"), "año\n", "x\n");
}
