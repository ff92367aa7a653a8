all:
  vars: &common {ntp: time.example.org, retries: 3, mode: 0644, since: 2024-01-31}
  hosts:
    lone.example.org:2222:
  children:
    web:
      hosts:
        web[01:03].example.org: {port: 8080, tags: [a, 1], up: yes}
      vars:
        <<: *common
        ansible_group_priority: 3
        raw: !unsafe "{{ text }}"
    site:
      children:
        web:
        db:
          hosts:
            db1: {ansible_host: 10.0.0.5, limits: {open: 1024}}
