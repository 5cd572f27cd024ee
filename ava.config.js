export default {
  files: ['packages/*/test/**/*.test.js', 'test/**/*.test.js'],
  // LMDB and signal handlers require a separate process.
  workerThreads: false,
  // The run fails if no test completes for this long.
  timeout: '3m'
}
