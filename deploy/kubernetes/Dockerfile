# The image of a Kubernetes box. Add your toolchains; keep sshd, and the account `box` with id 1000.
FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git openssh-server procps zstd \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*
# sshd treats useradd's default password field as a locked account, even for keys.
RUN useradd --uid 1000 --user-group --create-home --shell /bin/sh --password '*' box
USER 1000
WORKDIR /home/box
