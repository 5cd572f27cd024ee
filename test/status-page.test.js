import { createNode } from '@chainmesh/node'
import { connect, makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { testPage } from './support/browser.js'

async function startNode(t, init = {}) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })
  t.teardown(node.stop)
  return node
}

testPage(
  "the page shows sync and relay progress, escapes peers' text, and only sends GET requests to its node",
  async (t, page, waitForText) => {
    const outbox = { start() {}, stop() {}, counts: { needsAttention: 7 } }
    const [node, peer] = await Promise.all([startNode(t, { outbox }), startNode(t)])
    const consoleErrors = []
    const requests = []
    page
      .on('console', message => consoleErrors.push(message.text()))
      .on('pageerror', error => consoleErrors.push(error.message))
    page.on('request', request => requests.push(`${request.method()} ${new URL(request.url()).origin}`))
    const response = await page.goto(node.rpcUrl)
    t.regex(response.headers()['content-security-policy'], /^default-src 'none'; script-src 'self';/)
    await waitForText('#peers', 'No peers')
    await waitForText('#queue', /Needs attention\s*7/)

    const resumeImports = Promise.withResolvers()
    const importBlocks = node.chain.import.bind(node.chain)
    node.chain.import = async blocks => resumeImports.promise.then(async () => importBlocks(blocks))
    await peer.chain.import(makeBranch(peer.chain.network, 1200))
    await connect(node.host, peer.host)
    await waitForText('#sync', 'Syncing: 0 of 1,200')
    resumeImports.resolve()
    await waitForText('#sync', 'In sync')
    await waitForText('#blocks', '1,200')

    let sentCount = 0
    const trafficTimer = setInterval(
      async () => peer.services.txRelay.publish([new TextEncoder().encode(`tx ${sentCount++}`)]),
      100
    )
    await waitForText('#charts', /Transactions a second[1-9].*Copies per transaction1\.00/).finally(() =>
      clearInterval(trafficTimer)
    )

    const markup = `<img src=x onerror=alert(1)>${'w'.repeat(100)}`
    node.services.nodeManager.report(peer.peerId, { type: 'error', reason: markup })
    await waitForText('#peers', markup)
    t.is(await page.locator('main img').count(), 0)

    const getBackgroundColor = async colorScheme => {
      await page.emulateMedia({ colorScheme })
      return page.evaluate(() => getComputedStyle(document.body).backgroundColor)
    }
    t.not(await getBackgroundColor('light'), await getBackgroundColor('dark'))
    await page.setViewportSize({ width: 320, height: 640 })
    t.is(await page.evaluate(() => document.documentElement.scrollWidth), 320)
    t.deepEqual(consoleErrors, [])
    t.deepEqual([...new Set(requests)], [`GET ${node.rpcUrl}`])
  }
)

testPage('the page prompts for the token, reports an unreachable node, and recovers', async (t, page, waitForText) => {
  const node = await startNode(t, { rpc: { token: 'sesame' } })
  const submitToken = async token => {
    await page.getByLabel('token').fill(token)
    await page.keyboard.press('Enter')
  }
  await page.goto(node.rpcUrl)
  await submitToken('wrong ✓')
  await waitForText('#trouble', 'rejected that token')
  t.false(await page.locator('main').isVisible())
  await submitToken(' sesame ')
  await waitForText('#identity', node.peerId)
  t.is(page.url(), `${node.rpcUrl}/`)

  await node.stop()
  await waitForText('#trouble', 'The node is unreachable')
  const restartedNode = await startNode(t, { rpc: { token: 'sesame', port: Number(new URL(node.rpcUrl).port) } })
  await waitForText('#identity', restartedNode.peerId)
  t.false(await page.locator('#trouble').isVisible())
})

testPage('the page of a node without a chain shows its pools, and no blocks', async (t, page, waitForText) => {
  const votes = new MemoryPool()
  votes.add([Uint8Array.of(1), Uint8Array.of(2)])
  const node = await startNode(t, { chain: undefined, network: Uint8Array.of(1), mempools: { votes } })
  await page.goto(node.rpcUrl)
  await waitForText('#figures', /Pool votes\s*2/)
  const text = await page.locator('main').innerText()
  t.regex(text, /Transactions a second/)
  t.notRegex(text, /Head|[Bb]locks|NaN|undefined/)
})
