//! What happens, scene by scene.

use anyhow::Result;

use super::stage::Stage;

pub async fn play(stage: &Stage) -> Result<()> {
    println!("acme has 3 mugs, and 1 ticket that it holds for a second. globex has 1 lamp.\n");
    stage.offer("acme", "mug", 3, 900).await?;
    stage.offer("acme", "ticket", 1, 1).await?;
    stage.offer("globex", "lamp", 1, 900).await?;

    println!("1. A mug is ordered and charged, and the provider's webhook says that it is paid.");
    stage.order(1, "acme", "mug", "visa").await?;
    stage.charged(1).await?;
    stage.settle(1).await?;
    stage.report(1, "acme", "mug").await?;

    println!("2. A customer pays on the provider's page, and the webhook comes before the order.");
    stage.settle(2).await?;
    stage.waiting(2).await?;
    println!("   The payment waits for its checkout.");
    stage.order(2, "acme", "mug", "visa").await?;
    stage.report(2, "acme", "mug").await?;

    println!("3. A card is declined for good, so the charge's job dies and the mug goes back.");
    stage.order(3, "acme", "mug", "stolen").await?;
    stage.report(3, "acme", "mug").await?;

    println!("4. The webhook comes twice, and counts once.");
    stage.order(4, "acme", "mug", "visa").await?;
    stage.charged(4).await?;
    stage.settle(4).await?;
    stage.settle(4).await?;
    stage.report(4, "acme", "mug").await?;

    println!("5. A mug is ordered, and none is left.");
    stage.order(5, "acme", "mug", "visa").await?;
    stage.report(5, "acme", "mug").await?;

    println!("6. The ticket is ordered and no webhook comes, so the timer puts it back.");
    stage.order(6, "acme", "ticket", "visa").await?;
    stage.charged(6).await?;
    stage.report(6, "acme", "ticket").await?;

    println!("7. The ticket's payment comes after all.");
    stage.settle(6).await?;
    let refund =
        stage.world.provider.wait_for("refund", |call| call.path == "/refunds").await?.json;
    println!("   The provider refunds {} cents of {}.", refund["cents"], refund["payment"]);

    println!("8. The lamp is paid for while globex's endpoint is down.");
    stage.order(7, "globex", "lamp", "visa").await?;
    stage.charged(7).await?;
    stage.settle(7).await?;
    let refused = stage.world.globex.wait_for("webhook", |call| !call.accepted).await?;
    let id = refused.headers.get("webhook-id");
    let globex = &stage.world.globex;
    globex.wait_for("retry", |call| call.accepted && call.headers.get("webhook-id") == id).await?;
    println!("   The first call fails, and a second is made with the same webhook-id.");
    stage.report(7, "globex", "lamp").await?;

    read_back(stage).await
}

async fn read_back(stage: &Stage) -> Result<()> {
    println!("\nThe steps that each checkout ran");
    for order in 1..=7 {
        let checkout = stage.admin.instance("checkout", &order.to_string()).await?;
        let steps: Vec<_> = checkout.history().iter().filter_map(|entry| entry.step()).collect();
        println!("  {order}: {}", steps.join(", "));
    }
    Ok(())
}
