# shellcheck shell=bash
covers 'Java: SDKMAN, Maven'
runs java mvn
# The class that is left out compares URLs, which makes Java look up their hosts.
tested_by 'mvn --batch-mode test -Dtest=!PatternOptionBuilderTest'
summed_up_by 'Tests run: [0-9]+, Failures: [0-9]+, Errors: [0-9]+, Skipped: [0-9]+$'
needs_trust

terminal() { use_maven; }

# Its own build needs plugins that Debian lacks, so this one names only what compiles and tests it.
fetch() {
    from_debian libcommons-cli-java 1.5.0
    ignore target/
    plugin() {
        local versions=("$(work_path maven-repository)/org/apache/maven/plugins/maven-$1-plugin"/[0-9]*.*.*)
        echo "<plugin><artifactId>maven-$1-plugin</artifactId><version>${versions[0]##*/}</version></plugin>"
    }
    cat >pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>commons-cli</groupId><artifactId>commons-cli</artifactId><version>1.5.0</version>
  <properties>
    <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version></dependency>
  </dependencies>
  <build><plugins>$(plugin resources) $(plugin compiler) $(plugin surefire)</plugins></build>
</project>
END
}

install_dependencies() {
    mkdir -p "$HOME/.m2"
    cp -rT "$(work_path maven-repository)" "$HOME/.m2/repository"
}
