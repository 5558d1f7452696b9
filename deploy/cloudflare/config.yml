# Only these three paths of the public port are reachable. The dashboard and Flower have other ports.
tunnel: @ID@
credentials-file: credentials.json
ingress:
  - hostname: @HOST@
    path: ^/(api/ask|openapi\.json|webhooks/linear)$
    service: http://127.0.0.1:@PORT@
  - service: http_status:404
