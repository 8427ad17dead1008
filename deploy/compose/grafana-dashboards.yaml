apiVersion: 1
providers:
  - name: tokenstorm
    type: file
    options: { path: /dashboards }
