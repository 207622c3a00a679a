//! `${NAME}` and `${NAME:-default}` in a server's settings, as `.mcp.json` files have them.

/// One `${…}`, with the text around it.
struct Reference<'a> {
    before: &'a str,
    name: &'a str,
    default: Option<&'a str>,
    after: &'a str,
}

fn first_reference(text: &str) -> Option<Reference<'_>> {
    let (before, rest) = text.split_once("${")?;
    let (inside, after) = rest.split_once('}')?;
    let (name, default) = match inside.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inside, None),
    };
    Some(Reference {
        before,
        name,
        default,
        after,
    })
}

/// The names of the variables that a text refers to.
pub fn variables_in(mut text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    while let Some(reference) = first_reference(text) {
        names.push(reference.name);
        text = reference.after;
    }
    names
}

/// Puts in each variable's value. The error is the name of one that has no value and no default.
pub fn expand(mut text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
    let mut expanded = String::new();
    while let Some(reference) = first_reference(text) {
        let value = value_of(reference.name).or(reference.default.map(String::from));
        expanded += reference.before;
        expanded += &value.ok_or(reference.name)?;
        text = reference.after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_put_in_once_and_a_missing_one_is_named() {
        let value_of = |name: &str| (name == "A").then(|| "${B}".to_owned());
        assert_eq!(
            expand("x${A}${B:-y} $A ${", value_of).unwrap(),
            "x${B}y $A ${"
        );
        assert_eq!(expand("${A}${B}", value_of), Err("B"));
        assert_eq!(variables_in("${A} ${B:-c}"), ["A", "B"]);
    }
}
