//! The option parsers at their limits, and on random input.

use std::time::Duration;

use proc_macro2::{Literal, TokenStream};
use quote::quote;
use syn::parse::Parser;

use crate::handler::attr::{KNOWN, KNOWN_ON_SCHEDULE, Options};
use crate::value::Rate;

fn parse(options: &str) -> Result<Options, String> {
    Options::on_events.parse_str(&format!(r#""a.b", {options}"#)).map_err(|error| error.to_string())
}

#[test]
fn rates_take_a_unit_or_a_duration() {
    for (text, count, seconds) in [
        ("100/s", 100, 1),
        ("10/m", 10, 60),
        ("5/h", 5, 3600),
        ("30/10s", 30, 10),
        ("2 / min", 2, 60),
    ] {
        let rate = parse(&format!("rate = {text:?}")).unwrap().rate;
        assert_eq!(rate, Some(Rate { count, per: Duration::from_secs(seconds) }), "{text}");
    }
    for text in ["", "/", "100", "100/", "/s", "0/s", "-1/s", "1.5/s", "1/0s", "1/8d", "1/s/s"] {
        assert!(parse(&format!("rate = {text:?}")).is_err(), "{text}");
    }
}

#[test]
fn limits_are_inclusive() {
    for (key, last_accepted, first_refused) in [
        ("attempts", "1", "0"),
        ("attempts", "10_000", "10_001"),
        ("concurrency", "1", "0"),
        ("tenant_concurrency", "1", "0"),
        ("tenant_rate", r#""1/7d""#, r#""0/s""#),
        ("batch_size", "1", "0"),
        ("batch_size", "10_000", "10_001"),
        ("backoff", r#""0s""#, r#""-1s""#),
        ("backoff", r#""1h""#, r#""1h 1ms""#),
        ("backoff", r#"["0s", "30d"]"#, r#"["0s", "30d 1ms"]"#),
        ("backoff", r#"["1s"]"#, "[]"),
        ("backoff", r#"["1s",]"#, r#"["1s", 2]"#),
        ("backoff", &format!("{:?}", ["1s"; 32]), &format!("{:?}", ["1s"; 33])),
        ("timeout", r#""1ms""#, r#""0s""#),
        ("timeout", r#""7d""#, r#""7d 1ms""#),
        ("batch_wait", r#""1m""#, r#""61s""#),
    ] {
        assert_eq!(parse(&format!("{key} = {last_accepted}")).err(), None);
        let error = parse(&format!("{key} = {first_refused}")).err().expect(first_refused);
        assert!(error.starts_with(&format!("`{key}` takes")), "{error}");
    }
}

#[test]
fn a_backoff_list_sets_the_attempts_unless_they_are_given() {
    let attempts = |options| parse(options).unwrap().attempts();
    assert_eq!(attempts(r#"backoff = "1s""#), 5);
    assert_eq!(attempts(r#"backoff = ["1s", "2s"]"#), 3);
    assert_eq!(attempts(r#"attempts = 9, backoff = ["1s", "2s"]"#), 9);
}

#[test]
fn every_option_that_is_suggested_exists() {
    for key in KNOWN {
        let error = parse(&format!("{key} = ()")).err().expect(key);
        assert!(error.starts_with(&format!("`{key}` takes")), "{error}");
    }
}

/// Text made of what durations, rates and names are made of, and of the edges of the integers.
fn random_text(rng: &mut fastrand::Rng) -> String {
    let pieces: Vec<_> =
        "0|1|9|10|4294967295|4294967296|18446744073709551615|18446744073709551616|\
                          999999999|1000000000|.|/|-|+| |ns|us|µs|ms|s|m|h|d|w|M|y|_|:|é|\0|💥"
            .split('|')
            .collect();
    (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn random_tokens(rng: &mut fastrand::Rng) -> TokenStream {
    let text = Literal::string(&random_text(rng));
    let number = Literal::u128_unsuffixed(rng.u128(..) >> rng.u32(..128));
    match rng.u8(..12) {
        0..6 => quote!(#text),
        6 => quote!(#number),
        7 => quote!(-#number),
        8 => quote!([#text, #text]),
        9 => quote!([#text, #number]),
        _ => {
            let junk = ["", ",", "=", "()", "{ a }", "1e400", "b\"a\"", "'a", "r#fn", "self", "5s"];
            junk[rng.usize(..junk.len())].parse().unwrap()
        }
    }
}

fn random_options(rng: &mut fastrand::Rng, first: &str, keys: &[&str]) -> TokenStream {
    let mut options = if rng.u8(..8) == 0 { random_tokens(rng) } else { quote!(#first) };
    for _ in 0..rng.usize(..3) {
        let key: TokenStream = keys[rng.usize(..keys.len())].parse().unwrap();
        let value = random_tokens(rng);
        options.extend(match rng.u8(..8) {
            0 => value,
            1 => quote!(, #key),
            _ => quote!(, #key = #value),
        });
    }
    options
}

/// Runs a macro on random options: it must give valid Rust, with one error or none, and not panic.
fn survives(first: &str, keys: &[&str], expand: impl Fn(&TokenStream) -> TokenStream) {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut runs_by_errors = [0; 2];
    for _ in 0..3000 {
        let options = random_options(&mut rng, first, keys);
        let output = expand(&options);
        let errors = output.to_string().matches("compile_error").count();
        assert!(errors <= 1 && syn::parse2::<syn::File>(output).is_ok(), "{options}");
        runs_by_errors[errors] += 1;
    }
    assert!(runs_by_errors.iter().all(|&runs| runs > 300), "lopsided: {runs_by_errors:?}");
}

#[test]
fn no_options_panic_the_attribute() {
    survives("a.b", KNOWN, |options| {
        crate::handler::attribute(
            Options::on_events,
            options.clone(),
            quote! { async fn f(e: E) {} },
        )
    });
    survives("0 3 * * *", KNOWN_ON_SCHEDULE, |options| {
        crate::handler::attribute(Options::on_schedule, options.clone(), quote! { async fn f() {} })
    });
}

#[test]
fn no_options_panic_the_derive() {
    survives(
        "a.b",
        &["allow_unhandled", "key", "version", "upgrade_from", "no_upgrade", "crate"],
        |options| {
            crate::event::derive(
                quote! { #[domain_event(#options)] struct E(#[domain_event(key)] u8); },
            )
        },
    );
}

#[test]
fn no_text_panics_a_duration_or_a_rate() {
    let mut rng = fastrand::Rng::with_seed(3);
    let carry = "18446744073709551615s 1000000000ns".to_owned();
    for text in std::iter::repeat_with(|| random_text(&mut rng)).take(10_000).chain([carry]) {
        if let Ok(options) = parse(&format!("timeout = {text:?}")) {
            assert!(!options.timeout.is_zero(), "{text}");
        }
        if let Ok(options) = parse(&format!("rate = {:?}", format!("1/{text}"))) {
            assert!(options.rate.is_some_and(|rate| !rate.per.is_zero()), "{text}");
        }
    }
}

#[test]
fn no_text_panics_a_cron_expression() {
    let mut rng = fastrand::Rng::with_seed(4);
    let pieces: Vec<_> =
        "*|*|*|0|1|7|31|60|256|65536|/|-|,|#|L|W|?|+|MON|JAN|@daily|é".split('|').collect();
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut fields = vec!["*".to_owned(); rng.usize(4..9)];
        let place = rng.usize(..fields.len());
        fields[place] = (0..rng.usize(1..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let cron = Literal::string(&fields.join(" "));
        accepted += usize::from(Options::on_schedule.parse2(quote!(#cron)).is_ok());
    }
    assert!(accepted > 500, "only {accepted} were valid");
}

#[test]
fn a_cron_step_fits_its_field() {
    let error = |cron: &str| {
        Options::on_schedule.parse_str(&format!("{cron:?}")).err().map(|error| error.to_string())
    };
    for cron in ["*/60 */24 */31 */12 */7", "*/60 */45 * * * *", "0 0 0 1 1 * */100", "@hourly"] {
        assert_eq!(error(cron), None, "{cron}");
    }
    for (cron, cause) in [
        ("*/61 * * * * *", "each minute, and not every 61 seconds"),
        ("*/90 * * * *", "each hour, and not every 90 minutes"),
        ("0 5,0-59/90 * * * *", "each hour, and not every 90 minutes"),
        ("0 */36 * * *", "each day, and not every 36 hours"),
        ("0 0 */45 * *", "each month, and not every 45 days"),
        ("0 0 1 JAN-DEC/18 *", "each year, and not every 18 months"),
        ("0 0 0 * * */14 *", "each week, and not every 14 days"),
    ] {
        assert!(
            error(cron).is_some_and(|error| error.contains(cause)),
            "{cron}: {:?}",
            error(cron)
        );
    }
}

#[test]
fn a_pattern_covers_whole_parts_only() {
    let parse =
        |list: &str| Options::on_events.parse_str(list).err().map(|error| error.to_string());
    for list in
        [r#""*""#, r#""a.*", "a""#, r#""a.*", "ab.c", "ab.d.*""#, r#""a.b.*", "a.c.*", "a.b""#]
    {
        assert_eq!(parse(list), None, "{list}");
    }
    for (list, cause) in [
        (r#""a.*", "a.b.c""#, "already covers"),
        (r#""a.b.*", "x", "a.*""#, "already covers"),
        (r#""a", "*""#, "already covers"),
        (r#""a.*", "a.*""#, "given twice"),
        (r#"".*""#, "one `*`"),
        (r#""*.*""#, "one `*`"),
        (r#""a.**""#, "one `*`"),
        (r#""a..*""#, "empty part"),
        (r#""bullmq:a.*""#, "contains ':'"),
    ] {
        assert!(parse(list).is_some_and(|error| error.contains(cause)), "{list}");
    }
}

#[test]
fn the_output_after_an_error_keeps_the_given_path() {
    use crate::{event, set};
    for output in [
        event::derive(quote! { #[domain_event("a b", crate = "shop::outbox")] struct E; }),
        event::derive(quote! { #[domain_event("a", what, crate = "shop::outbox")] struct E; }),
        event::derive(quote! { #[domain_event("a", crate = shop::outbox, schema)] struct E; }),
        event::derive(quote! { #[domain_event("a", crate = "shop::outbox")] union E { a: u8 } }),
        set::derive(quote! { #[event_set(crate = "shop::outbox")] struct S; }),
        set::derive(quote! { #[event_set(what, crate = "shop::outbox")] enum S { A(E) } }),
    ] {
        let output = output.to_string();
        assert_eq!(output.matches("compile_error").count(), 1, "{output}");
        assert!(output.contains("use shop :: outbox :: __private"), "{output}");
        assert!(!output.contains(":: outbox_core"), "{output}");
    }
}

#[test]
fn a_rate_on_a_schedule_is_not_taken_for_a_misspelt_crate() {
    let error = Options::on_schedule.parse_str(r#""@daily", rate = "1/s""#).err().unwrap();
    assert!(error.to_string().starts_with("unknown option `rate`: expected"), "{error}");
}
