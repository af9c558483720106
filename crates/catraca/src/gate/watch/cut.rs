//! Tells a policy whose writer stopped early from one that was edited. Both may be valid.

const END: &str = "# end";

/// Why `new` may be only the start of a file, given the text in force. A file that was put in place by a rename or a
/// link is written before it shows, so it may lose what it likes.
pub(super) fn check(old: &str, new: &str, was_swapped_in: bool) -> Result<(), String> {
    if is_marked(new) {
        Ok(())
    } else if is_marked(old) {
        Err(format!("the file may be half written, because it has lost its last line, `{END}`; put that back"))
    } else if !was_swapped_in && (has_lost_its_end(old, new) || stops_within_a_line(old, new)) {
        Err(format!(
            "the file may be half written, because it stops short of the one in force; if it is whole, end it with \
             the line `{END}`, or replace it by a rename"
        ))
    } else {
        Ok(())
    }
}

fn is_marked(text: &str) -> bool {
    let last = text.trim_end().lines().next_back().and_then(|line| line.trim().strip_prefix('#'));
    last.is_some_and(|comment| comment.trim().eq_ignore_ascii_case("end"))
}

fn has_lost_its_end(old: &str, new: &str) -> bool {
    let (old, new) = (outline(old), outline(new));
    let Some(last) = old.last().filter(|last| !new.contains(last)) else { return false };
    // A last rule that was renamed ends with the same setting, in a file that is no shorter.
    new.len() < old.len() || new.last().is_some_and(|end| end[1..] != last[1..] && old.contains(end))
}

/// Only a number stays valid when it is cut: `burst = 150` as `burst = 15`.
fn stops_within_a_line(old: &str, new: &str) -> bool {
    old.ends_with('\n') && new.ends_with(|last: char| last.is_ascii_digit())
}

/// Each setting as the rule that it follows, its table and its name.
fn outline(text: &str) -> Vec<[&str; 3]> {
    let (mut rule, mut table, mut settings) = ("", "", Vec::new());
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let line = line.split_once(" #").map_or(line, |(setting, _)| setting.trim_end());
        if line.starts_with('[') {
            table = line;
        } else if let Some((name, value)) = line.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            rule = if name == "name" { value.trim_matches(['"', '\'']) } else { rule };
            settings.push([rule, table, name]);
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::check;

    const OLD: &str = "algorithm = 'gcra'\n\n[[rule]]\nname = 'a'\nkey = ['ip']\nlimit = '5/s'\n\n\
                       [[rule]]\nname = 'b'\nkey = ['ip']\nlimit = '9/s'\nroutes = ['/b']\nburst = 150\n";

    #[test]
    fn no_start_of_a_file_passes_unless_it_means_the_same() {
        let spec = |text: &str| text.parse::<crate::Policy>().ok().map(|policy| policy.spec().clone());
        let edits = [OLD.to_owned(), OLD.replace("5/s", "7/s"), format!("shadow = false\nformat_suffix = true\n{OLD}")];
        for whole in edits {
            assert_eq!(check(OLD, &whole, false), Ok(()));
            for start in (0..whole.len()).map(|end| &whole[..end]).filter(|start| check(OLD, start, false).is_ok()) {
                assert!(spec(start).is_none() || spec(start) == spec(&whole), "{start}");
            }
        }
    }

    #[test]
    fn edits_pass() {
        for new in [
            OLD.replace("'b'", "'c'"),
            OLD.replace("[[rule]]\nname = 'a'\nkey = ['ip']\nlimit = '5/s'\n", ""),
            OLD.replace("routes = ['/b']\n", ""),
            OLD.replace("burst = 150\n", "cost = 2\n"),
            format!("\u{feff}{}", OLD.replace('\n', " # note\r\n").replace('\'', "\"")),
            OLD.replace("burst = 150\n", "  #End \r\n\r\n"),
        ] {
            assert_eq!(check(OLD, &new, false), Ok(()), "{new}");
        }
    }

    #[test]
    fn a_file_that_was_swapped_in_may_be_shorter_but_must_keep_its_mark() {
        let shorter = OLD.replace("burst = 150\n", "");
        assert_eq!(check(OLD, &shorter, true), Ok(()));
        assert!(check(&format!("{OLD}# end\n"), OLD, true).unwrap_err().contains("lost its last line"));
    }
}
