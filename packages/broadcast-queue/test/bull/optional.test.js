import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'

/** Imports `entry` in a process where `missingPackages` resolve as packages that are not installed. */
async function importWithout(missingPackages, entry) {
  const hooks = `export const resolve = (name, context, next) => next(${JSON.stringify(missingPackages)}.includes(name) ? name + '-is-not-installed' : name, context)`
  const script = `
    import { register } from 'node:module'
    register('data:text/javascript,' + encodeURIComponent(${JSON.stringify(hooks)}))
    console.log(await import('${entry}').then(() => 'loaded', error => error.message))
  `
  return (await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script])).stdout.trim()
}

for (const packageName of ['bullmq', 'ioredis']) {
  test(`without ${packageName}, importing BullQueue names the packages to install`, async t => {
    t.regex(await importWithout([packageName], 'chainmesh/bull-queue'), /npm install bullmq@6 ioredis@6/)
  })
}

test('the root entry point loads without bullmq and ioredis', async t => {
  t.is(await importWithout(['bullmq', 'ioredis'], 'chainmesh'), 'loaded')
})
