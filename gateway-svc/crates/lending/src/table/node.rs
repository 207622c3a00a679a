//! Node, with npm, pnpm, Yarn and Bun.

use super::{
    BakesEnv, Cache, CacheLock, Companion, Ecosystem, Folder, Installer, RequiredProgram,
    SettingsFile, SettingsFormat, Variable,
};
use crate::caches::node;

/// Only the browsers are listed, since profiles with cookies may lie beside them.
pub const PLAYWRIGHT_BROWSERS: Companion = Companion {
    name: "Playwright's browsers",
    places: &[
        "$PLAYWRIGHT_BROWSERS_PATH/chromium-*",
        "$PLAYWRIGHT_BROWSERS_PATH/chromium_headless_shell-*",
        "$PLAYWRIGHT_BROWSERS_PATH/firefox-*",
        "$PLAYWRIGHT_BROWSERS_PATH/webkit-*",
        "$PLAYWRIGHT_BROWSERS_PATH/ffmpeg-*",
    ],
    if_mentioned: Some("playwright"),
};

pub const NODE: Ecosystem = Ecosystem {
    manifests: &["package.json"],
    extensions: &["js", "mjs", "cjs", "ts"],
    required: &[
        RequiredProgram::new("node", "node -e 0"),
        RequiredProgram::new("npm", "npm --version").if_file("package-lock.json"),
        RequiredProgram::new("pnpm", "pnpm --version").if_file("pnpm-lock.yaml"),
        RequiredProgram::new("yarn", "yarn --version").if_file("yarn.lock"),
    ],
    programs: &[
        "npm", "npx", "corepack", "pnpm", "pnpx", "yarn", "yarnpkg", "bun", "bunx", "deno", "tsc",
    ],
    companions: &[
        Companion {
            name: "Corepack's package managers",
            places: &["$COREPACK_HOME/v1", "$COREPACK_HOME/lastKnownGood.json"],
            if_mentioned: None,
        },
        Companion {
            name: "pnpm's own versions",
            places: &["$PNPM_HOME/.tools", "$PNPM_HOME/global"],
            if_mentioned: None,
        },
        PLAYWRIGHT_BROWSERS,
        Companion {
            name: "Puppeteer's browsers",
            places: &[
                "$PUPPETEER_CACHE_DIR/chrome*",
                "$PUPPETEER_CACHE_DIR/firefox",
            ],
            if_mentioned: Some("puppeteer"),
        },
        Companion {
            name: "Cypress",
            places: &["$CYPRESS_CACHE_FOLDER/*/Cypress"],
            if_mentioned: Some("cypress"),
        },
    ],
    // The folders of frameworks, such as `.next` and `.nuxt`, are left out on purpose. They hold
    // the values of the build's environment, and signing keys.
    folders: &[
        // Bundlers cache compiled modules here, with the values of variables in them.
        Folder::dependencies("node_modules").without(&[".cache", ".vite", ".vite-temp"]),
        Folder::dependencies(".yarn/cache"),
        Folder::dependencies(".yarn/unplugged"),
        Folder::dependencies(".yarn/releases"),
        Folder::dependencies(".yarn/install-state.gz"),
        Folder::dependencies(".pnp.*"),
        // The packages of a monorepo import each other's output.
        Folder::build("dist"),
        Folder::build("build").without(&["config.gypi"]),
        Folder::build("lib"),
    ],
    build_files: &["*.node"],
    generated_files: &[
        "package-lock.json",
        "pnpm-lock.yaml",
        "yarn.lock",
        "bun.lock",
        ".nvmrc",
        ".node-version",
        "next-env.d.ts",
    ],
    bakes_env: BakesEnv::Always,
    copies_sources: true,
    program_folders: &["node_modules/.bin"],
    // The stores of pnpm and Yarn 1 are not lent. They hold a second copy of each file of
    // `node_modules`, and only an install reads them.
    caches: &[
        Cache {
            contents: "npm packages",
            place: "$NPM_CONFIG_CACHE/_cacache",
            lock: Some(CacheLock {
                file: "package-lock.json",
                select: node::select_npm_tarballs,
            }),
            whole: &[],
            left_out: &[],
        },
        Cache {
            contents: "Yarn packages",
            place: "$YARN_GLOBAL_FOLDER/cache",
            lock: Some(CacheLock {
                file: "yarn.lock",
                select: node::select_yarn_archives,
            }),
            whole: &[],
            left_out: &[],
        },
    ],
    settings: &[
        SettingsFile {
            place: "~/.npmrc",
            format: SettingsFormat::Lines,
            keys: &[
                "registry",
                "@*:registry",
                "cache",
                "ignore-scripts",
                "legacy-peer-deps",
                "node-linker",
                "nodedir",
                "omit-lockfile-registry-resolved",
            ],
            moved_places: &[("cache", "NPM_CONFIG_CACHE")],
        },
        SettingsFile {
            place: "~/.yarnrc",
            format: SettingsFormat::Lines,
            keys: &["registry"],
            moved_places: &[],
        },
        SettingsFile {
            place: "~/.yarnrc.yml",
            format: SettingsFormat::Lines,
            keys: &[
                "npmRegistryServer",
                "enableGlobalCache",
                "globalFolder",
                "nodeLinker",
                "unsafeHttpWhitelist",
            ],
            moved_places: &[("globalFolder", "YARN_GLOBAL_FOLDER")],
        },
    ],
    installers: &[
        Installer {
            lock: "pnpm-lock.yaml",
            if_file: None,
            command: "pnpm install --frozen-lockfile",
            url_markers: &["tarball: "],
        },
        Installer {
            lock: "yarn.lock",
            if_file: Some(".yarnrc.yml"),
            command: "yarn install --immutable",
            url_markers: &[],
        },
        Installer {
            lock: "yarn.lock",
            if_file: None,
            command: "yarn install --frozen-lockfile",
            url_markers: &["resolved "],
        },
        Installer {
            lock: "bun.lock",
            if_file: None,
            command: "bun install --frozen-lockfile",
            url_markers: &[],
        },
        Installer {
            lock: "package-lock.json",
            if_file: None,
            command: "npm ci",
            url_markers: &["\"resolved\": "],
        },
        Installer {
            lock: "npm-shrinkwrap.json",
            if_file: None,
            command: "npm ci",
            url_markers: &["\"resolved\": "],
        },
    ],
    signs_of_install: &["node_modules", ".pnp.cjs"],
    variables: &[
        Variable::Plain("NODE_OPTIONS"),
        Variable::Plain("NPM_CONFIG_REGISTRY"),
        Variable::Plain("npm_config_registry"),
        Variable::Plain("COREPACK_NPM_REGISTRY"),
        Variable::Folder("NPM_CONFIG_CACHE"),
        Variable::Folder("COREPACK_HOME"),
        Variable::Folder("PNPM_HOME"),
        Variable::Folder("YARN_GLOBAL_FOLDER"),
        Variable::Folder("PLAYWRIGHT_BROWSERS_PATH"),
        Variable::Folder("PUPPETEER_CACHE_DIR"),
        Variable::Folder("CYPRESS_CACHE_FOLDER"),
        Variable::Program("PUPPETEER_EXECUTABLE_PATH"),
    ],
    // Each of these would otherwise ask a registry, and show as a refused host.
    box_variables: &[
        ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
        ("NPM_CONFIG_AUDIT", "false"),
        ("COREPACK_DEFAULT_TO_LATEST", "0"),
        ("YARN_ENABLE_TELEMETRY", "0"),
    ],
    ..Ecosystem::EMPTY
};
