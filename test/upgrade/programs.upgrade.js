/** The programs that the release documents compile and run, unchanged, against this checkout. */
import { execFile } from 'node:child_process'
import { cp, glob, mkdir, mkdtempDisposable, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import test from 'ava'
import { buildRelease, CHECKOUT } from './release.js'

const release = buildRelease()

async function runNode(args, cwd) {
  const { stdout } = await promisify(execFile)(process.execPath, args, { cwd, timeout: 300_000 })
  return stdout
}

test.serial("the samples of the release's manual compile, and print what it says", async t => {
  t.regex(
    await runNode(['scripts/check-docs.js', '--samples-of', release], CHECKOUT),
    /samples: [1-9]\d+,.* problems: 0/
  )
})

test.serial("the release's examples compile, and print what they print on the release", async t => {
  await using directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-examples-'))
  const project = join(directory.path, 'project')
  await mkdir(join(project, 'node_modules'), { recursive: true })
  await symlink(join(CHECKOUT, 'node_modules'), join(directory.path, 'node_modules'))
  await symlink(CHECKOUT, join(project, 'node_modules/chainmesh'))
  await writeFile(join(project, 'package.json'), JSON.stringify({ type: 'module' }))
  const files = await Array.fromAsync(glob('*/*.ts', { cwd: join(release, 'examples') }))
  for (const file of files) await cp(join(release, 'examples', file), join(project, file))

  const flags = ['--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node']
  t.is(await runNode([join(CHECKOUT, 'node_modules/typescript/bin/tsc'), ...flags, ...files], project), '')
  for (const program of ['new-chain/main.js', 'own-host/main.js', 'votes/main.js']) {
    t.is(await runNode([program], project), await runNode([program], join(release, 'examples/dist')), program)
  }
  t.regex(await runNode(['own-host/conformance.js'], project), /fail 0/)
})
