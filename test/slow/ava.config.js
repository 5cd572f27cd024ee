import suite from '../../ava.config.js'

// The configuration of `npm run slow-test`: the tests that run many real processes, a browser, or a large simulation.
export default { ...suite, files: ['test/slow/*.slow.js', 'packages/*/test/*.slow.js'] }
