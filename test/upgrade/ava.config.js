import suite from '../../ava.config.js'

// The configuration of `npm run upgrade-test`. The files share one build of the release, so they run sequentially.
export default { ...suite, files: ['test/upgrade/*.upgrade.js'], concurrency: 1, timeout: '10m' }
