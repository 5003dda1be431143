# `cargo xtask dist` defines the version, and the tree that it has built.

# The binary is static and already stripped, and may be for another architecture.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

Name: schedmon
Version: %{schedmon_version}
Release: 1
Summary: Account for every thread's time, and explain its waits
License: MIT OR Apache-2.0
AutoReqProv: no

%description
An eBPF daemon that tells how long each workload ran, waited for a CPU, was
throttled, slept or was blocked, and who was responsible. It serves Prometheus
metrics, and has commands that trace waits and analyze scheduler recordings.

%install
mkdir -p "%{buildroot}/usr"
cp -a "%{tree}/." "%{buildroot}/usr"
gzip -9nr "%{buildroot}/usr/share/man"
install -D -m 644 "%{tree}/share/doc/schedmon/examples/schedmon.default" "%{buildroot}/etc/default/schedmon"

# As is the custom here, installing starts nothing. An upgrade restarts a daemon that runs.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart schedmon.service || :
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now schedmon.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%defattr(-,root,root,-)
%config(noreplace) /etc/default/schedmon
/usr/bin/schedmon
/usr/lib/systemd/system/schedmon.service
/usr/share/bash-completion/completions/schedmon
/usr/share/fish/vendor_completions.d/schedmon.fish
/usr/share/zsh/site-functions/_schedmon
%doc /usr/share/man/man1/*
%dir /usr/share/doc/schedmon
%doc /usr/share/doc/schedmon/README.md
%doc /usr/share/doc/schedmon/docs
%doc /usr/share/doc/schedmon/examples
%license /usr/share/doc/schedmon/licenses
