# Runs an spmd program as four pods, one rank each. Set the image and the command, then:
#
#   openssl rand -hex 32 | kubectl create secret generic spmd --from-file=secret=/dev/stdin
#   kubectl apply -f kubernetes.yaml
#   kubectl logs -f -l job-name=spmd --prefix --tail=-1 --max-log-requests=4
#
# For another size, change completions, parallelism, SPMD_SIZE and --max-log-requests together. For
# a second job in the same namespace, replace each "spmd" that names the Job or the Service, also in
# SPMD_ADDR.
apiVersion: v1
kind: Service
metadata:
  name: spmd
spec:
  # Headless: it only gives each pod a name, so that rank 0 is spmd-0.spmd.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: spmd
---
apiVersion: batch/v1
kind: Job
metadata:
  name: spmd
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A restarted rank could only wait, unless the program calls spmd::rejoin. For one that does, give
  # the number of pods that may be replaced.
  backoffLimit: 0
  template:
    spec:
      subdomain: spmd
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: rank
          image: registry.example/solver:1.0
          command: ["/usr/local/bin/solver"]
          env:
            - name: SPMD_SIZE
              value: "4"
            - name: SPMD_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: SPMD_ADDR
              value: spmd-0.spmd:7000
            # Pods share no home, so they get the secret as a file.
            - name: SPMD_SECRET_FILE
              value: /etc/spmd/secret
          volumeMounts:
            - name: secret
              mountPath: /etc/spmd
              readOnly: true
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
      volumes:
        - name: secret
          secret:
            secretName: spmd
