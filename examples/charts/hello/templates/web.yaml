apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: {{ .Values.image }}
          env:
            - {name: GREETING, value: {{ .Values.greeting | quote }}}
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ .Release.Name }}, key: password}
          command:
            - sh
            - -ec
            - |
              test -n "$GREETING" || { echo "the greeting is empty"; exit 1; }
              mkdir /www
              echo "$GREETING" >/www/index.html
              echo "/:admin:$PASSWORD" >/httpd.conf
              exec httpd -f -p 8080 -h /www -c /httpd.conf
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {port: 80, targetPort: 8080}
