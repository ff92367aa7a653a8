# A small web server, and the people who look after it. It changes the machine that its agent runs on.
stack: server
vars:
  port: 8080
  allowed: [127.0.0.1, 192.0.2.0/24]
  admins:
    - {name: ada, keys: ["ssh-ed25519 AAAAC3NzaReplaceThisKey ada@example.org"]}
    - {name: grace, keys: ["ssh-ed25519 AAAAC3NzaAndThisOne grace@example.org"]}
nodes:
  web-1: {groups: web}
steps:
  packages:
    group: web
    use: package
    with: {name: [busybox, rsync]}
  owner:
    group: web
    use: account
    with: {name: site, system: true, shell: /usr/sbin/nologin, home: /var/lib/site}
  admins:
    group: web
    after: owner
    for_each: vars.admins
    use: account
    with: {name: "${{ item.name }}", keys: "${{ item.keys }}", groups: [site], shell: /bin/bash}
  pages:
    group: web
    after: owner
    use: directory
    with: {path: /srv/site, owner: "root:site", mode: 2775}
  config:
    group: web
    file: {path: /etc/site/httpd.conf, template: httpd.conf.tmpl}
  httpd:
    group: web
    after: [packages, pages]
    watch: config
    use: systemd_unit
    with:
      name: site
      content: |
        [Service]
        User=site
        ExecStart=busybox httpd -f -p ${{ vars.port }} -h /srv/site -c /etc/site/httpd.conf
        [Install]
        WantedBy=multi-user.target
