//! Reading simple shell commands.

/// The words of each command in a list that is joined by `&&`, `;` or new lines, perhaps in
/// parentheses. `None` if the text uses more of the shell than that, quotes and `>`.
pub fn split_commands(script: &str) -> Option<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut open_quote = None;
    for letter in script.chars().chain(['\n']) {
        match (open_quote, letter) {
            (Some(quote), _) if letter == quote => open_quote = None,
            (Some('\''), _) => word.push(letter),
            (_, '$' | '`' | '\\') | (None, '|' | '<' | '#') => return None,
            (Some(_), _) => word.push(letter),
            (None, '\'' | '"') => open_quote = Some(letter),
            (None, ' ' | '\t' | '\r' | '\n' | '&' | ';' | '(' | ')') => {
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                if !words.is_empty() && !matches!(letter, ' ' | '\t' | '\r') {
                    commands.push(std::mem::take(&mut words));
                }
            }
            (None, _) => word.push(letter),
        }
    }
    open_quote.is_none().then_some(commands)
}
