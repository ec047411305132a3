//! `noise_filter` keeps the ways in which languages write numbers, and drops real noise.

use super::fixture::CorpusProject;

/// Checks that `noise_filter` keeps `kept`, and drops each of `dropped` by `rule`.
#[track_caller]
fn assert_filtered(kept: &[(&str, &str)], rule: &str, dropped: &[(&str, &str)]) {
    let stage = "out: {kind: noise_filter, input: raw, min_letters: 0, copies: false}";
    let metrics = CorpusProject::new(&[kept, dropped].concat(), &[stage]).assert_output(kept);
    assert_eq!(metrics[format!("dropped_{rule}")], dropped.len());
}

#[test]
fn numbers_match_across_notations_and_conflicts_are_dropped() {
    let kept = [
        ("1.000,5", "1,000.5"),
        ("1 000 y 2", "2 and 1000"),
        ("100,000 and 2.50", "1,00,000 और २.५"),
        ("09:30", "9.30"),
        ("2024 and 35", "٢٠٢٤ و ３５"),
        ("35 euros", "treinta y cinco euros"),
        ("In 1984", "En mil novecientos ochenta y cuatro"),
        ("In 1984", "一九八四年"),
        ("two men on 5 May", "5月5日に2人"),
        ("1.5 million people", "150万人"),
        ("20 million", "2 करोड़"),
        ("500,000 people", "5 லட்சம் பேர்"),
        ("15,300 yen", "1万5300円"),
        ("250 million", "2억 5천만"),
        ("30.9.2018", "2018年9月30日"),
        ("at 7:30 p.m.", "klo 19.30"),
        ("at 8pm", "saa 2 usiku"),
        ("in 2018", "ในปี 2561"),
        ("the 1990s", "90年代"),
        ("the 19th century", "1800-luvulla"),
        ("60 miles at 95 degrees", "97 km, 35 astetta"),
    ];
    let dropped = [
        ("35 euros", "72 euros"),
        ("35 euros", "७२ यूरो"),
        ("35 euros", "350 dólares"),
        ("35 euros", "35,000 euros"),
        ("2 million", "300万"),
        ("12", "21"),
        ("3.5 m", "3,7 m"),
        ("won 2-2", "ganó 2-7"),
        ("at 10:30", "a las 10:45"),
        ("7 cats", "19 gatos"),
        ("in 1991", "entonces"),
    ];
    assert_filtered(&kept, "numbers", &dropped);
}

#[test]
fn markup_is_told_from_prose() {
    let prose = [
        "a < b y c > d",
        "I+D & co; sí",
        "el 88 % de",
        "un 5%de",
        "[sic]",
        "5 $ o $5",
        "d'o en·hèr 11:00",
    ];
    let markup = [
        "<b>a</b>",
        "a<br />",
        "<a href='x'>",
        "a &amp; b",
        "%s de %d",
        "%1$S",
        "%1 de",
        "a%20b",
        "{name}",
        "{ $n }",
        "[[A|b]]",
    ];
    let percentages = [("50% of them", "%50'si"), ("up 5 percent", "%5 arttı"), ("3.5%", "%3,5")];
    let kept = [&prose.map(|line| (line, line))[..], &percentages].concat();
    assert_filtered(&kept, "markup", &markup.map(|line| (line, line)));
}

#[test]
fn letters_and_copies_are_judged_in_unspaced_scripts() {
    let kept =
        [("It opened on 30 September 2018.", "2018年9月30日开业。"), ("I am going", "ང་ནི་ཕ་ར་སོ།")];
    let copy = ("我们喜欢听音乐。", "我们喜欢听音乐");
    let project =
        CorpusProject::new(&[kept[0], kept[1], copy], &["out: {kind: noise_filter, input: raw}"]);
    assert_eq!(project.assert_output(&kept)["dropped_copies"], 1);
}
