//! `read` of XLIFF and gettext PO files.

use super::{assert_reads_pairs, assert_run_fails, create_read_project, get_origin};

const CATALOGUE: &str = r#"# A comment.
msgid ""
msgstr ""
"Content-Type: text/plain; charset=ISO-8859-1\n"
"Plural-Forms: nplurals=2; plural=n != 1;\n"

#: main.c:1
msgctxt "menu"
msgid ""
"Open \"%s\"\n"
"now\n"
msgstr "Abre \"%s\"\nya, señor\n"
msgid "One file"
msgid_plural "%d files"
msgstr[0] "Un archivo"
msgstr[1] "%d archivos"

#, c-format, fuzzy
#| msgid "Shut"
msgid "Close"
msgstr "Cierra"

#, fuzzy
#~| msgid "Older"
#~ msgid "Old"
#~ msgstr "Viejo"

msgid "Quit"
msgstr "Sal"

msgid "Help"
msgstr ""
"#;

#[test]
fn a_po_file_gives_its_finished_messages() {
    let project = create_read_project("po: es.po");
    project.write("es.po", encoding_rs::WINDOWS_1252.encode(CATALOGUE).0);
    assert_reads_pairs(
        &project,
        "Open \"%s\" now\nOne file\n%d files\nQuit\n",
        "Abre \"%s\" ya, señor\nUn archivo\n%d archivos\nSal\n",
    );
    assert_eq!(project.read_result("raw.dropped.source"), "Close\nOld\nHelp\n");
    assert_eq!(project.read_result("raw.dropped.rule"), "fuzzy\nobsolete\nuntranslated\n");
    assert_eq!([1, 3].map(|line| get_origin(&project, "raw", line)), ["es.po:9", "es.po:13"]);

    let prefix = "msgid \"a\"\nmsgstr \"b\"\n\nmsgid \"c\"\n";
    assert_run_fails(
        project.write("es.po", format!("{prefix}msgstr \"d")),
        &["line 5", "truncated"],
    );
    assert_run_fails(project.write("es.po", format!("{prefix}other")), &["es.po, line 5"]);
}

const XLIFF_1: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="es" target-language="an"><body><group>
<trans-unit id="1">
  <source><g id="1">A</g>brir<x id="2" ctype="lb"/>ya &amp; <![CDATA[<bien>]]></source>
  <target><bpt id="1">&lt;b&gt;</bpt>U<ept id="1">&lt;/b&gt;</ept>brir
    ya</target>
  <alt-trans><source>otro</source><target>atro</target></alt-trans>
</trans-unit>
<trans-unit id="2"><source>Uno. Dos.</source>
  <seg-source><mrk mtype="seg" mid="1">Uno.</mrk> <mrk mtype="seg" mid="2">Dos.</mrk></seg-source>
  <target><mrk mtype="seg" mid="2">II.</mrk> <mrk mtype="seg" mid="1"><mrk mtype="term">I</mrk>.</mrk></target>
</trans-unit>
<trans-unit id="3"><source>nuevo</source><target state="new">nuevo</target></trans-unit>
<trans-unit id="4"><source>dudoso</source><target state="needs-review-translation">x</target></trans-unit>
<trans-unit id="5"><source>solo</source></trans-unit>
</group></body></file></xliff>
"#;

const XLIFF_2: &str = r#"<xliff version="2.0" srcLang="an" trgLang="es-ES"><file id="f"><unit id="1">
<mtc:matches><mtc:match><source>x</source><target>y</target></mtc:match></mtc:matches>
<segment><source><pc id="1">Tres</pc><ph id="2"/>III</source><target>tres</target></segment>
<ignorable><source> </source></ignorable>
</unit></file></xliff>
"#;

#[test]
fn xliff_files_give_one_pair_for_each_segment() {
    let project = create_read_project("xliff: '*.xlf'");
    project.write("1.xlf", XLIFF_1).write("2.xlf", XLIFF_2);
    assert_reads_pairs(
        &project,
        "Abrir ya & <bien>\nUno.\nDos.\ntres\n",
        "Ubrir ya\nI.\nII.\nTres III\n",
    );
    assert_eq!(project.read_result("raw.dropped.rule"), "untranslated\nfuzzy\nuntranslated\n");
    assert_eq!([1, 4].map(|line| get_origin(&project, "raw", line)), ["1.xlf:5", "2.xlf:3"]);

    project.write("2.xlf", XLIFF_2.replace("\"an\"", "\"oc\""));
    assert_run_fails(&project, &["more than two languages"]);
    assert_reads_pairs(
        project.edit("xliff:", "languages: [es, oc], xliff:"),
        "tres\n",
        "Tres III\n",
    );
    assert_run_fails(project.write("2.xlf", XLIFF_2.replace("</xliff>", "")), &["truncated"]);
}
