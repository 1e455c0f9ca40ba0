//! What CoreNLP 3.4.1 takes for a token, oddities included: published scores depend on them.

/// What becomes of a token's text.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Keep,
    Drop,
    Become(&'static str),
    /// Loses its soft hyphens.
    Word,
    /// Stays one token, its spaces made non-breaking.
    Glue,
    /// The same, with round brackets spelled out.
    GlueBrackets,
    Ampersands,
    Quotes,
}

use Action::*;

pub(super) struct Rule {
    pub(super) token: String,
    /// What must follow. It counts towards the match's length, but is then read again.
    pub(super) context: String,
    pub(super) action: Action,
}

fn rule(token: impl Into<String>, action: Action) -> Rule {
    Rule { token: token.into(), context: String::new(), action }
}

impl Rule {
    fn before(self, context: impl Into<String>) -> Self {
        Self { context: context.into(), ..self }
    }
}

/// Letters as Unicode 6.1 had them. Java reads UTF-16, so none lies beyond U+FFFF.
const LETTER: &str =
    r"[\p{L}\u1885\u1886&&\p{Age=6.1}&&[\x00-\uFFFF]--[\u19B0-\u19C0\u19C8\u19C9\u1CF2\u1CF3]]";
const DIGIT: &str = r"[\d&&\p{Age=6.1}&&[\x00-\x{FFFF}]]";
/// The soft hyphen, and the accents and vowel signs that count as letters within a word.
const MARK: &str = concat!(
    r"[\xAD\u02C2-\u02C5\u02D2-\u02DF\u02E5-\u036F\u0370-\u037D\u0384\u0385\u03F6\u0483-\u0487",
    r"\u055A-\u055F\u0591-\u05BD\u05BF\u05C1\u05C2\u05C4\u05C5\u05C7\u0615-\u061A\u064B-\u065E",
    r"\u0670\u06D6-\u06EF\u06FA-\u06FF\u070F\u0711\u0730-\u077F\u07A6-\u07B1\u07CA-\u07F5\u07FA",
    r"\u0900-\u0903\u093C\u093E-\u094E\u0951-\u0955\u0962\u0963\u0981-\u0983\u09BC-\u09C4\u09C7",
    r"\u09C8\u09CB-\u09CD\u09D7\u09E2\u09E3\u0A01-\u0A03\u0A3C\u0A3E-\u0A4F\u0A81-\u0A83",
    r"\u0ABC-\u0ACF\u0B82\u0BBE-\u0BC2\u0BC6-\u0BC8\u0BCA-\u0BCD\u0C01-\u0C03\u0C3E-\u0C56",
    r"\u0D3E-\u0D44\u0D46-\u0D48\u0E30-\u0E3A\u0E47-\u0E4E\u0EB1-\u0EBC\u0EC8-\u0ECD]",
);
/// Symbols that are tokens by themselves. Whatever no rule knows, such as an emoji, vanishes.
const SYMBOL: &str = concat!(
    r"[+%&~^|\\=/¡¦-©¬®-º¿×÷\u037E\u0387\u0589\u05BE\u05C0\u05C3\u05C6\u05F3\u05F4\u0600-\u0603",
    r"\u0606-\u060A\u060C\u0614\u061B\u061E\u061F\u066A\u066D\u06D4\u0700-\u070D\u07F6-\u07F8",
    r"\u0964\u0965\u0E4F\u1FBD\u2016\u2017\u2020-\u2023\u2030-\u2038\u203B\u203E-\u2042\u2044",
    r"\u207A-\u207F\u208A-\u208E\u2100-\u214F\u2190-\u2BFF\u3001\u3002\u3012\u30FB\uFF01-\uFF0F",
    r"\uFF1A-\uFF20\uFF3B-\uFF40\uFF5B-\uFF65]",
);
const SPACE: &str = r"[ \t\xA0\u2000-\u200A\u3000]";
const BLANK: &str = r"[ \t\xA0\u2000-\u200A\u3000\n]";
const PAUSE: &str = "[,;:、]";
const APOSTROPHE: &str = r"(?:['\x92’]|(?i:&apos;))";
/// Also what people type for one by mistake.
const ANY_APOSTROPHE: &str = r"(?:['\x92’`\x91‘‛]|(?i:&apos;))";

/// Abbreviations that may end a sentence. Those that are also words need their capital.
const ABBREVIATIONS: &str = "(?i:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec\
    |mon|tues?|wed|thu|thurs|fri\
    |ala|ariz|calif|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn\
    |tenn|va|vt|wisc?|wyo\
    |inc|cos?|corp|pp?t(?-i:[ye])s?|ltd|plc|rt|bancorp|bhd|assn|univ|intl|sys\
    |tel|est|ext|sq|jr|sr|bros|(?:ed|ph)\\.d|blvd|rd|esq|etc|al|seq|bldg)\
    |A(?i:z|rk)|D(?i:el)|I(?i:ll)|L(?i:a)|M(?i:ass|iss)|O(?i:re)|P(?i:a)|T(?i:ex)|W(?i:ash)";
/// Abbreviations that lead into a name.
const TITLES: &str = "(?i:mrs?|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev\
    |maj|sgt|cpl|pvt|capt|ste?|ave|pres|lieut|hon|brig|co?mdr|pfc|spc|supts?|det|mt|ft|adj|adv\
    |asst|assoc|ens|insp|mlle|mme|msgr|sfc|vs|alex|wm|jos|cie|a\\.k\\.a|cf|treas|ph\
    |invt|elec|natl|dept)|[Mm][ft][Gg]";
/// Abbreviations only before a number.
const COUNTERS: &str = "(?i:ca|figs?|prop|nos?|art|bldg|pp|op)";
const ACRONYM: &str = r"(?:[A-Za-z](?:\.[A-Za-z])+|(?i:(?:canada|sino|korean|eu|japan|non)-u\.s|u\.s\.-u\.(?:k|s\.s\.r)))";
/// After a single letter and its period, these show that a new sentence has begun.
const OPENERS: &str = "A(?i:|bout|ccording|dditionally|fter|n|s|t)|B(?i:ut)|E(?i:arlier)\
    |H(?i:e|er|ere|owever)|I(?i:f|n|t)|L(?i:ast)|M(?i:any|ore|r\\.|s\\.)|N(?i:ow)\
    |O(?i:nce|ne|ther|ur)|S(?i:he|ince|o|ome|uch)|T(?i:hat|he|heir|hen|here|hese|hey|his)\
    |W(?i:e|hen|hile|hat)|Y(?i:et|ou)";
const FILE_TYPES: &str = "(?i:bat|bmp|c|class|cgi|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g\
    |mov|mp3|pdf|php|pl|png|ppt|ps|py|sql|tar|txt|wav|x|xml|zip)";

/// Every rule. Of two that match as much, the earlier wins.
pub(super) fn rules() -> Vec<Rule> {
    [words(), addresses(), numbers(), abbreviations(), punctuation(), compounds(), leftovers()]
        .into_iter()
        .flatten()
        .collect()
}

fn letter() -> String {
    format!("(?:[{LETTER}{MARK}]|&[aeiouAEIOU](?i:acute|grave|uml);)")
}

/// With no space after it, a sentence's last word runs into the next one's first.
fn word() -> String {
    let letter = letter();
    format!("{letter}(?:[.!?]?{letter}|{DIGIT})*")
}

fn tag() -> String {
    let name = "[A-Za-z][A-Za-z0-9_:.-]*";
    let attribute = format!(r#"{name}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?"#);
    format!(r"<(?:[!?][A-Za-z-][^>\n]*|{name}(?: +{attribute})* */?|/{name}) *>")
}

fn clitic() -> String {
    format!("{APOSTROPHE}(?i:[msd]|re|ve|ll)")
}

fn words() -> Vec<Rule> {
    let (apostrophe, any) = (APOSTROPHE, ANY_APOSTROPHE);
    let not = format!("[Nn]{any}[Tt]");
    let with_apostrophe = [
        format!("{apostrophe}(?i:n{apostrophe}?|em|[2-9]0s|till?|cause)"),
        format!("(?i:[ldj]|dunkin|somethin|ol){apostrophe}"),
        format!("[A-HJ-XZn]{any}{LETTER}{{2,}}"),
        format!("{LETTER}+[aeiouyAEIOUY]{any}[aeiouA-Z]{LETTER}*"),
        format!(r"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{any}o)"),
    ];
    vec![
        rule(r"(?i:c\+\+|[cf]#)", Keep),
        rule("(?i:can)", Keep).before("(?i:not)"),
        rule("(?i:gon|wan)", Keep).before("(?i:na)"),
        rule("(?i:got)", Keep).before("(?i:ta)"),
        rule("(?i:lem|gim)", Keep).before("(?i:me)"),
        rule("'[Tt]", Keep).before("(?i:is|was)"),
        rule(tag(), Glue),
        rule(r"(?i:&(?:md|mdash|ndash);)|[\x96\x97–—―]", Drop),
        rule("(?i:&amp;)", Become("&")),
        rule("(?i:&(?:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);)", Keep),
        rule(word(), Word).before(clitic()),
        rule(r"[A-Za-z\xAD]*[A-MO-Za-mo-z]\xAD*", Word).before(&not),
        rule(word(), Word),
        rule(with_apostrophe.join("|"), Keep),
        rule(format!("[Yy]{apostrophe}"), Keep).before(LETTER),
        rule(clitic(), Quotes).before("[^A-Za-z]"),
        rule(not, Quotes),
    ]
}

fn addresses() -> Vec<Rule> {
    let last = r#"[^ \t\n"<>|.!?(){},-]"#;
    let www = r#"(?i:www)\.(?:[^ \t\n"<>|.!?(){},]+\.)+[a-zA-Z]{2,4}"#;
    let domain = r#"(?:[^ \t\n"`'|!(){}$,-_]+\.)+(?i:com|net|org|edu)"#;
    let mailbox = r#"[a-zA-Z0-9][^ \t\n"<>|(){}\xA0]*"#;
    let host = r#"[^ \t\n"<>|(){}.\xA0]+"#;
    vec![
        rule(format!(r#"(?i:https?)://[^ \t\n"<>|(){{}}]+{last}"#), Keep),
        rule(format!(r#"(?:{www}|{domain})(?:/[^ \t\n"<>|()]+{last})?"#), Keep),
        rule(format!(r"(?:<|(?i:&lt;))?{mailbox}@(?:{host}\.)*{host}>?"), Keep),
        rule(format!("@[a-zA-Z_][a-zA-Z_0-9]*|#{}+", letter()), Keep),
    ]
}

fn numbers() -> Vec<Rule> {
    let digit = DIGIT;
    vec![
        rule(format!("{digit}{{1,2}}[-/]{digit}{{1,2}}[-/]{digit}{{2,4}}"), Keep),
        rule(format!(r"[-+]?(?:[.:,\xAD\u066B\u066C]?{digit})+"), Word),
        rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)", Keep),
        rule(format!(r"(?:{digit}{{1,4}}[- \xA0])?{digit}{{1,4}}(?:\\?/|⁄){digit}{{1,4}}"), Glue),
        rule("¼", Become("1/4")),
        rule("½", Become("1/2")),
        rule("¾", Become("3/4")),
        rule("⅓", Become("1/3")),
        rule("⅔", Become("2/3")),
        rule("[⅕-⅞]", Keep),
        rule(format!("{APOSTROPHE}[0-9][0-9]"), Keep).before(BLANK),
        rule(r"[A-Z]*\$|[#¥؋฿₤￠￡￥￦]", Keep),
        rule("¢", Become("cents")),
        rule("£", Become("#")),
        rule(r"[\x80¤₠€]", Become("$")),
    ]
}

fn abbreviations() -> Vec<Rule> {
    let fixed = r"(?i:-[lr][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls))";
    let name = format!("(?:{}|{DIGIT})+", letter());
    vec![
        rule(format!("{fixed}|(?i:cap{APOSTROPHE}n|c{APOSTROPHE}est)"), Ampersands),
        rule(format!(r"{COUNTERS}\."), Keep).before(format!("{BLANK}?{DIGIT}")),
        rule(r"(?i:pt[ey])\.", Keep).before(format!("{SPACE}(?i:ltd|lim)")),
        rule(format!(r"(?:{ABBREVIATIONS})\."), Keep).before("(?s:..)"),
        rule("[A-Za-z]", Keep).before(format!(r"\.{BLANK}+(?:{OPENERS}|{}){BLANK}", tag())),
        rule(format!(r"(?:[A-Za-z]|{TITLES}|{ACRONYM})\."), Keep),
        rule(ACRONYM, Keep).before(BLANK),
        rule(format!(r"{name}(?:\.{name})*\.{FILE_TYPES}"), Keep).before(format!("[{BLANK}.?!,]")),
        rule(format!(r"{}\.", word()), Word).before(PAUSE),
    ]
}

fn punctuation() -> Vec<Rule> {
    let gap = r"[- \xA0]";
    let area = format!(r"\([0-9]{{2,3}}\)[ \xA0]?|\+{{0,2}}(?:[0-9]{{2,4}}{gap}){{1,2}}");
    let dotted_phone = r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}";
    let eye = "[-^x=~<>']";
    vec![
        rule(format!("(?:{area})[0-9]{{3,4}}{gap}?[0-9]{{3,5}}|{dotted_phone}"), GlueBrackets),
        rule(r#""|(?i:&quot;)"#, Quotes),
        rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", GlueBrackets).before("[^A-Za-z0-9]"),
        rule(format!(r"{eye}_{eye}|\({eye}[_.]?{eye}\)|\([\^x=~<>']-[\^x=~<>'`]\)"), GlueBrackets),
        rule("<|(?i:&lt;)", Become("<")),
        rule(">|(?i:&gt;)", Become(">")),
        rule(r"\(", Become("-lrb-")),
        rule(r"\)", Become("-rrb-")),
        rule(r"\[", Become("-lsb-")),
        rule(r"\]", Become("-rsb-")),
        rule(r"\{", Become("-lcb-")),
        rule(r"\}", Become("-rcb-")),
        rule(r"-{1,4}|\.{3,5}|(?:\.[ \xA0]){2,4}\.|[….,;:]", Drop),
        rule(r"-+|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+", Keep),
    ]
}

fn compounds() -> Vec<Rule> {
    let character = format!("[{LETTER}{DIGIT}]");
    let part = format!("(?:[dDoOlL]{ANY_APOSTROPHE}{character})?{character}+");
    let joined = format!(r"{part}(?:[-_\u058A‐‑]{part})*");
    let hyphenated =
        format!(r"[A-Za-z0-9][A-Za-z0-9.,\xAD]*(?:-(?:{ACRONYM}\.|[A-Za-z0-9\xAD]+))+");
    let initials = "[A-Z]+(?:(?:[+&]|(?i:&amp;))[A-Z]+)+";
    let side = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}";
    vec![
        rule(format!(r"{hyphenated}\."), Word).before(PAUSE),
        rule(hyphenated, Word),
        rule(format!(r"{joined}\."), Keep).before(PAUSE),
        rule(joined, Keep),
        rule(format!(r"{initials}\."), Ampersands).before(PAUSE),
        rule(initials, Ampersands),
        rule(format!(r"{side}(?:\\?/{side}){{1,2}}"), Keep),
    ]
}

fn leftovers() -> Vec<Rule> {
    vec![
        rule("'", Drop).before(r"[A-Za-z][^ \t\n\xA0]"),
        rule(clitic(), Quotes),
        rule(format!(r"{APOSTROPHE}|''|[`‘-‟\x91-\x94‹›«»]{{1,2}}"), Quotes),
        rule(format!("<<|>>|{SYMBOL}"), Keep),
        rule(format!("{SPACE}+|(?i:&nbsp;)"), Drop),
    ]
}
