//! `read` of WMT's test sets, in XML and in SGML.

use super::{assert_reads_pairs, assert_run_fails, create_read_project, get_origin};

const XML: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<dataset id="demo"><collection id="general">
<doc id="one" origlang="es">
<src lang="es"><p><seg id="1">uno &amp; medio</seg>
<seg id="2">dos</seg></p></src>
<ref lang="an" translator="A"><p><seg id="2">II</seg><seg id="1">I</seg></p></ref>
<ref lang="an" translator="B"><p><seg id="1">i</seg><seg id="2"/></p></ref>
<hyp system="Demo.1" language="an"><p><seg id="1">1</seg><seg id="2">2</seg></p></hyp>
</doc>
<doc id="two" testsuite="terms"><src lang="es"><p><seg id="1">tres</seg></p></src></doc>
</collection></dataset>
"#;

#[test]
fn a_version_of_an_xml_test_set_is_chosen_by_name() {
    let project = create_read_project("wmt: test.xml");
    project.write("test.xml", XML);
    assert_run_fails(
        &project,
        &["2 versions for `ref`", "`ref.an.A`, `ref.an.B`, `hyp.an.Demo.1`"],
    );
    project.edit("test.xml", "test.xml, columns: [src, ref.A]");
    assert_reads_pairs(&project, "uno & medio\ndos\n", "I\nII\n");
    assert_eq!(project.read_result("raw.dropped.source"), "tres\n");
    assert_eq!(get_origin(&project, "raw", 2), "test.xml:5 test.xml:6");
    assert_reads_pairs(project.edit("src, ref.A", "hyp.Demo.1, ref.an.B"), "1\n2\n", "i\n\n");
    assert_run_fails(project.edit("an.B", "C"), &["no column `ref.C`. The columns are `src.es`"]);
    assert_run_fails(project.write("test.xml", XML.replace("</dataset>", "")), &["truncated"]);
}

#[test]
fn sgml_files_are_paired_by_document_and_segment() {
    const SOURCE: &str = r#"<srcset setid="demo" srclang="any">
<doc sysid="ref" docid="a?x=1&y=2" genre=news>
<p>
<seg id="1">AT&T dice que 1 < 2 &amp; <b></seg>
<seg id=2> dos </seg>
</doc>
<DOC docid="b"><seg id="1">tres</seg></DOC>
</srcset>
"#;
    const REFERENCE: &str = r#"<refset trglang="an" setid="demo" srclang="any">
<doc sysid="ref" docid="b"><seg id="1">III</seg></doc>
<doc sysid="ref" docid="a?x=1&y=2"><seg id="1">I</seg><seg id="2">&#73;I</seg></doc>
</refset>
"#;
    let project = create_read_project("wmt: [src.sgm, ref.sgm]");
    project.write("src.sgm", SOURCE).write("ref.sgm", REFERENCE);
    assert_reads_pairs(&project, "AT&T dice que 1 < 2 & <b>\ndos\ntres\n", "I\nII\nIII\n");
    assert_eq!(get_origin(&project, "raw", 3), "src.sgm:7 ref.sgm:2");

    project.edit("[src.sgm, ref.sgm]", "ref.sgm").run(&[]);
    assert_eq!(project.read_result("raw"), "III\nI\nII\n");
    assert_run_fails(project.edit("ref.sgm", "'r*.sgm'"), &["no column `src`", "`ref.an.ref`"]);
    assert_run_fails(
        project.write("ref.sgm", REFERENCE.replace("I</seg><seg", "I<seg")),
        &["line 3"],
    );
}
