//! What the highlighter knows of each language.

pub struct Language {
    /// Its names in a code fence, and its file extensions, separated by spaces.
    names: &'static str,
    /// Empty if the language has none.
    pub line_comment: &'static str,
    pub block_comment: Option<BlockComment>,
    /// The marks that open and close a string, longest first.
    pub quotes: &'static [&'static str],
    /// Separated by spaces.
    keywords: &'static str,
}

pub struct BlockComment {
    pub open: &'static str,
    pub close: &'static str,
}

impl Language {
    pub fn named(name: &str) -> Option<&'static Self> {
        LANGUAGES.iter().find(|language| language.has_name(name))
    }

    fn has_name(&self, name: &str) -> bool {
        self.names
            .split(' ')
            .any(|known| known.eq_ignore_ascii_case(name))
    }

    pub fn is_keyword(&self, word: &str) -> bool {
        self.keywords.split(' ').any(|keyword| keyword == word)
    }
}

const C_LIKE: Language = Language {
    names: "",
    line_comment: "//",
    block_comment: Some(BlockComment {
        open: "/*",
        close: "*/",
    }),
    quotes: &["\"", "'"],
    keywords: "",
};
const SCRIPT: Language = Language {
    line_comment: "#",
    block_comment: None,
    ..C_LIKE
};

pub const LANGUAGES: &[Language] = &[
    Language {
        names: "rust rs",
        quotes: &["\""],
        keywords: "as async await break const continue crate dyn else enum extern false fn for if \
            impl in let loop match mod move mut pub ref return self static struct super \
            trait true type unsafe use where while",
        ..C_LIKE
    },
    Language {
        names: "javascript js mjs cjs jsx typescript ts tsx",
        quotes: &["\"", "'", "`"],
        keywords: "as async await break case catch class const continue default delete do else \
            enum export extends false finally for from function if implements import in \
            instanceof interface let new null of return static switch this throw true try \
            type typeof undefined var void while yield",
        ..C_LIKE
    },
    Language {
        names: "go golang",
        quotes: &["\"", "'", "`"],
        keywords: "break case chan const continue default defer else false for func go if import \
            interface map nil package range return select struct switch true type var",
        ..C_LIKE
    },
    Language {
        names: "c h cpp c++ cc hpp java kotlin kt csharp cs swift scala dart php zig proto",
        keywords: "abstract auto bool boolean break case catch char class const continue default \
            do double else enum extends extern false final float fn for fun func function \
            if implements import include int interface let long message namespace new null \
            nullptr override package private protected public return sizeof static struct \
            switch template this throw true try typedef unsigned using val var virtual \
            void while",
        ..C_LIKE
    },
    Language {
        names: "python py pyi",
        quotes: &["\"\"\"", "'''", "\"", "'"],
        keywords: "False None True and as assert async await break class continue def del elif \
            else except finally for from global if import in is lambda not or pass raise \
            return self try while with yield",
        ..SCRIPT
    },
    Language {
        names: "ruby rb elixir ex exs perl pl",
        keywords: "begin case class def defmodule do else elsif end ensure false if module my nil \
            require rescue return self sub true unless use when while yield",
        ..SCRIPT
    },
    Language {
        names: "sh bash zsh shell console dockerfile makefile make",
        keywords: "case cd do done echo elif else esac exit export fi for function if in local \
            return set then until while CMD COPY ENV FROM RUN WORKDIR",
        ..SCRIPT
    },
    Language {
        names: "toml yaml yml ini hcl tf",
        keywords: "false null true",
        ..SCRIPT
    },
    Language {
        names: "json jsonc jsonl",
        keywords: "false null true",
        ..C_LIKE
    },
    Language {
        names: "css scss",
        line_comment: "",
        ..C_LIKE
    },
    Language {
        names: "html xml svg vue",
        line_comment: "",
        block_comment: Some(BlockComment {
            open: "<!--",
            close: "-->",
        }),
        quotes: &["\""],
        ..C_LIKE
    },
    Language {
        names: "sql",
        line_comment: "--",
        keywords: "ALTER AND AS BY CREATE DELETE DROP FROM GROUP IN INDEX INSERT INTO IS JOIN KEY \
            LEFT LIMIT NOT NULL ON OR ORDER PRIMARY SELECT SET TABLE UPDATE VALUES WHERE \
            WITH and from join on or select where",
        ..C_LIKE
    },
];
