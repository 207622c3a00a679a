//! The JVM, with Maven and Gradle. Neither has a lock file that names its plugins, so their caches
//! are lent whole or not at all.

use super::{
    Cache, CacheLock, Companion, Ecosystem, Folder, RequiredProgram, SettingsFile, SettingsFormat,
    Variable,
};
use crate::caches::jvm;

const JAVA: RequiredProgram = RequiredProgram::new("java", "java -version");
const JAVA_HOME: Variable = Variable::Installation("JAVA_HOME", "bin/java");

pub const MAVEN: Ecosystem = Ecosystem {
    manifests: &["pom.xml"],
    required: &[JAVA],
    programs: &["mvn", "javac"],
    // Surefire's reports list the system properties and the environment of the last run.
    folders: &[Folder::build("target").without(&["surefire-reports", "failsafe-reports"])],
    generated_files: &["maven-wrapper.jar"],
    copies_sources: true,
    caches: &[
        Cache {
            contents: "Maven artifacts",
            place: "$MAVEN_REPOSITORY",
            lock: None,
            whole: &["*"],
            left_out: &[],
        },
        Cache {
            contents: "Maven distributions",
            place: "~/.m2/wrapper/dists",
            lock: Some(CacheLock {
                file: ".mvn/wrapper/maven-wrapper.properties",
                select: jvm::select_distribution,
            }),
            whole: &[],
            left_out: &[],
        },
    ],
    settings: &[SettingsFile {
        place: "~/.m2/settings.xml",
        format: SettingsFormat::MavenXml,
        keys: &["localRepository", "offline"],
        moved_places: &[("localRepository", "MAVEN_REPOSITORY")],
    }],
    variables: &[JAVA_HOME, Variable::Installation("MAVEN_HOME", "bin/mvn")],
    ..Ecosystem::EMPTY
};

pub const GRADLE: Ecosystem = Ecosystem {
    manifests: &[
        "build.gradle",
        "build.gradle.kts",
        "settings.gradle",
        "settings.gradle.kts",
    ],
    required: &[JAVA],
    programs: &["gradle", "javac", "kotlinc"],
    companions: &[Companion {
        name: "Gradle's JDKs",
        places: &["$GRADLE_USER_HOME/jdks/*/"],
        if_mentioned: None,
    }],
    folders: &[
        Folder::build("build"),
        // The configuration cache holds the values of properties, passwords among them.
        Folder::build(".gradle").without(&["configuration-cache"]),
    ],
    generated_files: &["gradle-wrapper.jar"],
    copies_sources: true,
    caches: &[
        Cache {
            contents: "Gradle modules",
            place: "$GRADLE_USER_HOME/caches/modules-2",
            lock: None,
            whole: &["files-*", "metadata-*"],
            left_out: &[],
        },
        Cache {
            contents: "Gradle distributions",
            place: "$GRADLE_USER_HOME/wrapper/dists",
            lock: Some(CacheLock {
                file: "gradle/wrapper/gradle-wrapper.properties",
                select: jvm::select_distribution,
            }),
            whole: &[],
            left_out: &["*/*/*/init.d", "*/*/*/gradle.properties"],
        },
    ],
    variables: &[JAVA_HOME, Variable::Folder("GRADLE_USER_HOME")],
    ..Ecosystem::EMPTY
};
